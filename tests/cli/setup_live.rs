//! `bh setup` and `bh cleanup` on an install that is in use.

use serde_json::json;

use crate::mock::call::Call;
use crate::mock::exec::Outcome;
use crate::mock::fault::{Effect, Fault};
use crate::mock::world::World;
use crate::support::fixtures::{self, session_claim};
use crate::support::{NAMESPACE, TestContext, assert_snapshot};

const SESSION: &str = "work-0123456789ab";
const REPLACE_THE_BRAIN: &str = "setup --brain-log debug";
const APPLY_BRAIN: &str = "APPLY deployments/brain";

fn list_turns(world: &mut World, sessions: &[&str]) {
    let job =
        |session| json!({"session": session, "kind": "turn", "state": "running", "since": "2026-01-01T00:00:00Z"});
    let list = json!({"jobs": sessions.iter().map(job).collect::<Vec<_>>()});
    world.commands.insert("bh pod jobs", Outcome::Prints(list.to_string()));
}

fn with_a_turn() -> TestContext {
    let context = fixtures::installed();
    list_turns(&mut context.world(), &[SESSION]);
    context
}

fn is_exec(call: &Call) -> bool {
    call.operation.ends_with("/exec")
}

/// The wait lists the brain's pods before each look at their work.
fn is_a_look(call: &Call) -> bool {
    call.signature.starts_with("LIST pods app=brain")
}

#[test]
fn a_dry_run_names_the_turn_and_the_deadline_changes_nothing() {
    let context = with_a_turn();
    let plan = context.bh("setup --rotate-token --dry-run").exits_without_writes(0);
    let run = context.bh("setup --rotate-token --wait-timeout 1s").exits_without_writes(1);
    assert_snapshot("setup_live", format!("{plan}{run}"));
    let report = context.bh(&format!("{REPLACE_THE_BRAIN} --dry-run --output json")).succeeds().json();
    assert_eq!(report["running"], json!([{"kind": "turn", "session": SESSION}]));
    context.bh(&format!("{REPLACE_THE_BRAIN} --wait-timeout 1s")).exits_without_writes(1);
}

#[test]
fn the_brain_is_replaced_once_the_turn_has_ended() {
    let first_look = Fault::when(is_a_look, Effect::race(|_| {})).times(1);
    let turn_ends = Fault::when(is_a_look, Effect::race(|world| list_turns(world, &[])));
    let output = with_a_turn().bh(REPLACE_THE_BRAIN).fault(first_look).fault(turn_ends).succeeds();
    assert_eq!(output.assert_says(SESSION).writes(), [APPLY_BRAIN]);
}

#[test]
fn a_turn_that_starts_after_the_first_wait_is_waited_for_too() {
    let context = fixtures::installed();
    let turn_starts =
        Fault::at("APPLY sandboxwarmpools/hands-pool", Effect::race(|world| list_turns(world, &[SESSION])));
    let output =
        context.bh(&format!("{REPLACE_THE_BRAIN} --pool-size 2 --wait-timeout 1s")).fault(turn_starts).exits(1);
    assert!(!output.assert_says(SESSION).writes().contains(&APPLY_BRAIN));
}

#[test]
fn a_brain_that_was_still_starting_when_the_plan_was_made_is_asked_too() {
    let context = with_a_turn();
    let brain = fixtures::pods_with_label(&context, "pod-template-hash").remove(0);
    let set_phase = move |world: &mut World, phase: &str| {
        let name = brain["metadata"]["name"].as_str().unwrap();
        world.cluster.edit("pods", NAMESPACE, name, &json!({"status": {"phase": phase}}));
    };
    set_phase(&mut context.world(), "Pending");
    let starts = Fault::when(is_a_look, Effect::race(move |world| set_phase(world, "Running")));
    let setup = context.bh(&format!("{REPLACE_THE_BRAIN} --wait-timeout 1s")).fault(starts);
    setup.exits_without_writes(1).assert_says(SESSION);
}

#[test]
fn with_the_flag_the_turn_is_named_and_not_waited_for() {
    let output = with_a_turn().bh(&format!("{REPLACE_THE_BRAIN} --interrupt")).succeeds();
    assert_eq!(output.assert_says(SESSION).writes(), [APPLY_BRAIN]);
}

#[test]
fn a_change_that_no_turn_notices_does_not_wait() {
    let output = with_a_turn().bh("setup --pool-size 2").succeeds();
    assert!(!output.calls.iter().any(is_exec));
}

#[test]
fn a_brain_that_cannot_list_its_jobs_is_judged_by_its_processes() {
    let context = fixtures::installed();
    context.world().commands.insert("bh pod jobs", Outcome::Fails);
    context.world().commands.insert("sh -c", Outcome::Prints(format!("|sh -c \nBH_SESSION={SESSION}|claude -p \n")));
    context.bh(&format!("{REPLACE_THE_BRAIN} --wait-timeout 1s")).exits_without_writes(1).assert_says(SESSION);

    context.world().commands.insert("sh -c", Outcome::Prints("|sh -c \n".into()));
    context.world().put(session_claim("sandbox-claim-0a1b2c3d", SESSION));
    context.bh(REPLACE_THE_BRAIN).succeeds().assert_never_says("cannot tell");
}

#[test]
fn a_brain_that_does_not_answer_is_judged_by_its_claims() {
    let no_answer = Fault::when(is_exec, Effect::status(500));
    fixtures::installed().bh(REPLACE_THE_BRAIN).fault(no_answer.clone()).succeeds().assert_says("cannot tell");

    let context = fixtures::installed();
    context.world().put(session_claim("sandbox-claim-0a1b2c3d", SESSION));
    let output = context.bh(&format!("{REPLACE_THE_BRAIN} --wait-timeout 1s")).fault(no_answer).exits_without_writes(1);
    output.assert_says("cannot tell").assert_says(SESSION);
}

#[test]
fn cleanup_names_the_sandboxes_and_the_turns_before_it_deletes_anything() {
    let context = with_a_turn();
    context.world().put(session_claim("sandbox-claim-0a1b2c3d", SESSION));
    let refused = Fault::when(|call| call.is_write, Effect::status(403));
    for output in [context.bh("cleanup --dry-run").succeeds(), context.bh("cleanup --yes").fault(refused).exits(1)] {
        output.assert_says("sandbox-claim-0a1b2c3d").assert_says(&format!("a turn in session {SESSION}"));
    }
}
