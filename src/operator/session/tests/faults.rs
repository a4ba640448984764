//! Whatever goes wrong, the work is in a change set or on record, and `bh` says only what it has seen.

use std::fs;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::cluster::CLAIM;
use super::project::{NEVER, OFTEN, Project, collect, end, paths, run, until};
use crate::operator::session::options::{Afterwards, SessionKind, SessionStart};
use crate::operator::session::store::SessionStore;
use crate::operator::session::uncollected::UncollectedRun;
use crate::operator::ui::Failure;
use crate::shared::signals::Signals;

const EDIT: &str = "echo new >a";

fn minutes_left(project: &Project) -> f64 {
    (project.cluster.facts().expiry.duration_since(Timestamp::now()).as_secs_f64() / 60.0).round()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_checkpoint_replaces_the_last_and_the_final_set_replaces_them_all() {
    let project = Project::new(OFTEN);
    let mut session = project.start().await;
    project.run_until(&mut session, EDIT, "Checkpointed a").await;
    project.run_until(&mut session, "touch b", "Checkpointed a b").await;
    let [checkpoint] = &project.stored_sets()[..] else { panic!("there is one set") };
    assert!(checkpoint.is_checkpoint());

    run(&mut session, "touch c").await.unwrap();
    assert_eq!(paths(&collect(session).await), ["a", "b", "c"]);
    let [set] = &project.stored_sets()[..] else { panic!("there is one set") };
    assert!(!set.is_checkpoint());
    assert!(project.runs().names().unwrap().is_empty());
    assert!(!project.cluster.facts().claim_exists);
    assert!(!project.cluster.hold_pipe().exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_does_not_take_over_an_earlier_set_of_the_same_changes() {
    let project = Project::new(NEVER);
    let named = || SessionKind::Named(project.sessions().lock(&"s".parse().unwrap()).unwrap());
    let mut session = project.start_as(named()).await;
    run(&mut session, EDIT).await.unwrap();
    let earlier = collect(session).await;

    let mut session = project.start_as(named()).await;
    session.pause().await;
    run(&mut session, "touch b").await.unwrap();
    collect(session).await;
    assert!(!project.sets().load(&earlier.id).unwrap().is_checkpoint());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_the_user_applied_is_not_offered_again() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    run(&mut session, EDIT).await.unwrap();
    session.pause().await;
    project.stored_sets()[0].mark_applied(Default::default()).unwrap();
    run(&mut session, "touch b").await.unwrap();
    assert_eq!(paths(&collect(session).await), ["b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_is_being_ended_waits_until_its_work_is_collected() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    let cluster = project.cluster.clone();
    let evict = async {
        tokio::spawn(async move {
            cluster.run_pre_stop_hook().await;
            cluster.replace_pod();
        });
    };
    let stopped = project.run_into(&mut session, EDIT, evict).await;
    assert_eq!(
        stopped.to_string(),
        "the work was stopped early: the sandbox reports that its pod is being evicted or deleted"
    );
    assert_eq!(paths(&collect(session).await), ["a"]);
    until(|| !project.cluster.workspace().join("a").exists()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn work_on_a_volume_goes_on_when_its_pod_is_ended() {
    let project = Project::new(NEVER);
    project.cluster.facts().has_volume = true;
    let mut session = project.start().await;
    run(&mut session, EDIT).await.unwrap();
    let evict = async {
        until(|| project.cluster.hold_pipe().exists()).await;
        project.cluster.run_pre_stop_hook().await;
    };
    tokio::select! {
        ended = run(&mut session, "exec sleep 600") => panic!("the command ended with {ended:?}"),
        () = evict => assert!(project.has_heard("Checkpointed a")),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_dies_without_warning_costs_only_the_work_since_the_last_checkpoint() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    for script in [EDIT, "touch later"] {
        run(&mut session, script).await.unwrap();
        session.pause().await;
        project.cluster.replace_pod();
    }
    let end = end(session).await;
    assert!(end.collected.unwrap_err().to_string().starts_with("the sandbox's pod was replaced"));
    assert_eq!(paths(&end.changes.unwrap().set.unwrap()), ["later"]);
    let sets = project.stored_sets();
    assert!(sets.iter().any(|set| paths(set) == ["a"]) && !sets.iter().any(|set| set.is_checkpoint()), "{sets:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_workspace_is_not_called_unchanged_but_one_without_its_marker_may_be() {
    for is_replaced in [true, false] {
        let project = Project::new(NEVER);
        let session = project.start().await;
        project.cluster.lose_marker();
        if is_replaced {
            project.cluster.replace_pod();
        }
        let end = end(session).await;
        assert_eq!([end.collected.is_err(), end.changes.is_none()], [is_replaced; 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_counts_after_a_new_pod_only_on_a_volume_or_beside_an_older_marker() {
    for (has_volume, script, deleted) in [
        (true, "rm a", true),
        (true, "rm a .gitignore", false),
        (false, "rm a", false),
        (false, "mv a .bh-workspace", true),
    ] {
        let project = Project::new(NEVER);
        project.cluster.facts().has_volume = has_volume;
        let mut session = project.start().await;
        run(&mut session, script).await.unwrap();
        project.cluster.lose_marker();
        let set = end(session).await.changes.unwrap().set;
        assert_eq!(set.as_ref().map(paths), deleted.then(|| vec!["a"]), "{script}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chat_does_not_go_on_in_a_sandbox_that_could_not_be_given_the_folder() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    project.cluster.replace_pod();
    project.replace_program("tar", "exit 2");
    assert_eq!(session.recheck_sandbox().await.unwrap_err().to_string(), "the folder could not be sent again");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_the_user_copied_by_hand_is_not_offered_again() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    run(&mut session, EDIT).await.unwrap();
    session.pause().await;
    project.write("a", "new\n");
    run(&mut session, "touch b").await.unwrap();
    assert_eq!(paths(&collect(session).await), ["b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_that_were_applied_once_and_undone_are_offered_again() {
    let project = Project::new(NEVER);
    let mut session = project.start_as(SessionKind::Unnamed { purpose: "drive", keep: true }).await;
    run(&mut session, EDIT).await.unwrap();
    collect(session).await.mark_applied(Default::default()).unwrap();

    project.cluster.replace_pod();
    let mut session = project.start().await;
    run(&mut session, EDIT).await.unwrap();
    session.pause().await;
    assert_eq!(paths(&collect(session).await), ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_that_is_gone_is_not_called_kept() {
    let project = Project::new(OFTEN);
    let mut session = project.start().await;
    project.run_until(&mut session, EDIT, "Checkpointed a").await;
    project.cluster.facts().claim_exists = false;

    let end = end(session).await;
    let set = end.changes.unwrap().set.unwrap();
    let failure = Failure::of(&end.collected.unwrap_err());
    let expected = format!("claim {CLAIM} is gone; change set {} has the work as it was", set.id.short());
    assert!(failure.message.contains(&expected) && failure.hint.is_none(), "{failure}");
    assert!(!set.is_checkpoint());
    assert!(project.uncollected().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_whose_work_cannot_be_collected_is_kept_as_far_as_can_be_seen() {
    for (credentials_expired, promise) in [(false, "; the claim is kept for "), (true, ", if the claim is still there")]
    {
        let project = Project::new(NEVER);
        let session = project.start().await;
        project.replace_program("xargs", "exit 1");
        project.cluster.facts().credentials_expired = credentials_expired;

        let hint = Failure::of(&end(session).await.collected.unwrap_err()).hint.unwrap();
        assert!(hint.starts_with(&format!("bh changes recover {CLAIM}{promise}")), "{hint}");
        assert!(project.cluster.facts().claim_exists);
        assert!(project.uncollected().is_some_and(|run| !run.running));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn work_is_collected_through_a_new_brain() {
    let project = Project::new(NEVER);
    let mut session = project.start().await;
    let lost = project.run_into(&mut session, EDIT, async { project.cluster.replace_brain() }).await;
    assert!(lost.to_string().starts_with("lost the connection to the brain"), "{lost}");
    assert_eq!(paths(&collect(session).await), ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_is_stopped_and_collected_before_its_claim_expires() {
    for (credentials_expired, reason) in [(true, "cannot be renewed"), (false, "near the end of its lifetime")] {
        let project = Project::new(NEVER);
        let mut session = project.start().await;
        let lease = session.brain.lease.clone();
        let run_out = async {
            project.cluster.facts().created = Timestamp::now() - SignedDuration::from_secs(3590);
            lease.stop_holding(&CLAIM.parse().unwrap()).await.unwrap();
            project.cluster.facts().credentials_expired = credentials_expired;
        };
        let stopped = project.run_into(&mut session, EDIT, run_out).await;
        assert!(stopped.to_string().contains(reason), "{stopped}");
        assert!(project.has_heard("Threatened"));
        assert_eq!(paths(&collect(session).await), ["a"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_has_more_time_only_while_it_holds_work() {
    let project = Project::new(NEVER);
    let session = project.start_as(SessionKind::Unnamed { purpose: "drive", keep: true }).await;
    assert_eq!(minutes_left(&project), 30.0);
    project.cluster.facts().expiry = Timestamp::now();
    session.brain.lease.renew().await.unwrap();
    assert_eq!(minutes_left(&project), 30.0);
    end(session).await.closed.unwrap();
    assert_eq!(minutes_left(&project), 7.0);
    assert!(project.cluster.facts().claim_exists);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_on_record_from_its_start_and_another_process_can_collect_it() {
    let project = Project::new(NEVER);
    let mut killed = project.start().await;
    assert!(project.uncollected().is_some_and(|run| run.running && run.claim.as_str() == CLAIM));
    run(&mut killed, EDIT).await.unwrap();
    let name = killed.state().id.as_str().parse().unwrap();
    drop(killed);
    // A child that another test is starting holds a copy of the lock until it has replaced its program.
    until(|| project.uncollected().is_some_and(|run| !run.running)).await;

    let stored = project.runs().lock(&name).unwrap();
    let start = SessionStart::new(stored.state().unwrap().unwrap(), Some(stored), Afterwards::Release);
    let mut session = project.connect(start).await;
    session.load_work().unwrap();
    assert_eq!(paths(&collect(session).await), ["a"]);
    assert!(project.uncollected().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn recovering_a_claim_that_is_gone_keeps_its_checkpoint() {
    let project = Project::new(NEVER);
    let mut killed = project.start().await;
    run(&mut killed, EDIT).await.unwrap();
    killed.pause().await;
    drop(killed);
    until(|| project.uncollected().is_some_and(|run| !run.running)).await;
    project.cluster.facts().claim_exists = false;

    let run = project.uncollected().unwrap();
    let end = run.recover(project.services(), &mut Signals::listen().unwrap()).await.unwrap();
    assert!(end.collected.unwrap_err().to_string().contains("is gone"));
    assert!(!end.changes.unwrap().set.unwrap().is_checkpoint());
    assert!(project.runs().names().unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_equals_an_earlier_set_is_found_unless_the_work_was_undone() {
    for (last_step, is_found) in [("true", true), ("echo old >a", false)] {
        let project = Project::new(NEVER);
        let mut earlier = project.start_as(SessionKind::Unnamed { purpose: "drive", keep: true }).await;
        run(&mut earlier, EDIT).await.unwrap();
        let earlier_id = collect(earlier).await.id;
        project.cluster.replace_pod();

        let mut killed = project.start().await;
        for script in [EDIT, last_step] {
            run(&mut killed, script).await.unwrap();
            killed.pause().await;
        }
        drop(killed);
        until(|| project.uncollected().is_some_and(|run| !run.running)).await;
        let found = project.uncollected().unwrap().forget(&project.sets()).unwrap();
        assert_eq!(found.map(|set| set.id), is_found.then_some(earlier_id), "{last_step}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_checkpoint_is_still_found_after_a_second_run_is_killed_before_its_first() {
    let project = Project::new(NEVER);
    let name = "s".parse().unwrap();
    let named = || SessionKind::Named(project.sessions().lock(&name).unwrap());
    let is_free = || !project.sessions().is_locked(&name).unwrap();
    let mut session = project.start_as(named()).await;
    run(&mut session, EDIT).await.unwrap();
    let earlier = collect(session).await;

    let mut killed = project.start_as(named()).await;
    killed.pause().await;
    drop(killed);
    until(is_free).await;
    drop(project.start_as(named()).await);
    until(is_free).await;

    let uncollected = UncollectedRun::at(&project.sessions().place(&name)).unwrap().unwrap();
    assert_eq!(uncollected.last_checkpoint(&project.sets()).unwrap().map(|set| set.id), Some(earlier.id));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_old_runs_without_work_are_swept_away() {
    let project = Project::new(NEVER);
    let killed = project.start().await;
    let with_work = killed.state().id.to_string();
    drop(killed);
    let runs = project.folder().with_file_name("runs");
    for name in ["old", "young"] {
        fs::create_dir(runs.join(name)).unwrap();
    }
    for name in ["old", &with_work] {
        let two_hours_ago = std::time::SystemTime::now() - Duration::from_secs(7200);
        fs::File::open(runs.join(name)).unwrap().set_modified(two_hours_ago).unwrap();
    }
    project.runs().remove_runs_without_work().unwrap();
    let left: Vec<String> = project.runs().names().unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(left, [&with_work, "young"]);
}
