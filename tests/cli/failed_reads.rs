//! A read that is refused, fails or hangs is undetermined: the exit code is 3, and no write follows from it.

use itertools::Itertools;

use crate::mock::fault::{Effect, Fault, INJECTED};
use crate::support::{Output, fixtures, in_parallel};

/// A larger pool gives `setup` something to write.
const SETUP: &str = "setup --pool-size 2";
const CLEANUP: &str = "cleanup --yes";

fn reads_of_the_plan(command: &str) -> Vec<String> {
    let plan = fixtures::installed().bh(&format!("{command} --dry-run --output json")).exits_without_writes(0);
    assert!(plan.json()["steps"][0].is_object(), "there must be a write to hold back");
    let reads = plan.calls.into_iter().map(|call| call.signature).unique().collect_vec();
    for expected in ["DescribeCluster", "GetRole", "ListTagsForResource", "GET secrets/hands-token"] {
        assert!(reads.iter().any(|read| read == expected), "{expected} is not among {reads:?}");
    }
    reads
}

/// Runs the command with one read spoilt, under the first of these request timeouts that lets it get to that read.
fn spoil(command: &str, read: &str, effect: &Effect, timeouts: &[&str]) -> Output {
    for timeout in timeouts {
        let signature = read.to_owned();
        let fault = Fault::when(move |call| call.signature == signature, effect.clone());
        let context = fixtures::installed();
        let output = context.bh(command).env("REQUEST_TIMEOUT", timeout).fault(fault).output();
        assert!(output.code == 3 && output.writes().is_empty(), "{read} led to {:?}\n{output}", output.writes());
        if output.calls.iter().any(|call| call.faulted) {
            return output;
        }
    }
    panic!("{command} never made the read {read}")
}

fn refuse_each_read(command: &str) {
    in_parallel(reads_of_the_plan(command), |read| {
        spoil(command, &read, &Effect::status(403), &["30s"]).assert_says(INJECTED);
    });
}

/// These faults last until the timeout. On a busy machine, a short one can end the run at an earlier read.
fn outlast_each_read(command: &str, effect: Effect) {
    in_parallel(reads_of_the_plan(command), |read| {
        spoil(command, &read, &effect, &["1s", "4s", "20s"]);
    });
}

#[test]
fn setup_writes_nothing_after_a_refused_read() {
    refuse_each_read(SETUP);
}

#[test]
fn setup_writes_nothing_after_a_server_error() {
    outlast_each_read(SETUP, Effect::status(500));
}

#[test]
fn setup_writes_nothing_after_a_read_that_hangs() {
    outlast_each_read(SETUP, Effect::Hang);
}

#[test]
fn cleanup_deletes_nothing_after_a_refused_read() {
    refuse_each_read(CLEANUP);
}

#[test]
fn cleanup_deletes_nothing_after_a_server_error() {
    outlast_each_read(CLEANUP, Effect::status(500));
}

#[test]
fn cleanup_deletes_nothing_after_a_read_that_hangs() {
    outlast_each_read(CLEANUP, Effect::Hang);
}

#[test]
fn a_404_that_is_not_the_services_own_is_no_absence() {
    for read in ["GET deployments/brain", "LIST sandboxtemplates", "GetRole"] {
        let proxy = Fault::at(read, Effect::error(404, "NoRoute", "the proxy has no route"));
        fixtures::installed().bh(CLEANUP).fault(proxy).exits_without_writes(3);
    }
}

#[test]
fn what_aws_cannot_show_after_its_creation_is_not_called_created() {
    for read in ["GetRole", "ListPodIdentityAssociations", "DescribePodIdentityAssociation"] {
        let refusal = Fault::at(read, Effect::status(403)).after_a_write();
        let output = fixtures::with_image().bh("setup").fault(refusal).exits(3);
        output.assert_never_says("created Pod Identity association");
        assert_eq!(output.writes().contains(&"PutRolePolicy"), read != "GetRole", "{read}");
    }
}
