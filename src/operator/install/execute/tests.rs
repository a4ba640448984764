use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep};

use super::schedule::{OnFailure, run_steps};
use crate::operator::install::fixtures;
use crate::operator::install::plan::{self, Plan, Scope, Step};
use crate::operator::install::resource::Resource::{self, *};
use crate::operator::reading::Reading;
use crate::shared::role::RoleName;

/// What a run of the scheduler did.
struct Trace {
    /// The second at which each change began.
    started: BTreeMap<Resource, u64>,
    errors: Vec<String>,
    seconds: u64,
}

/// Each step takes a second, except that of the image, which takes a minute.
async fn trace(plan: &Plan, on_failure: OnFailure, failing: &[Resource]) -> Trace {
    let start = Instant::now();
    let started = RefCell::new(BTreeMap::new());
    let perform = async |step: &Step| {
        if step.action.is_change() {
            assert_eq!(started.borrow_mut().insert(step.resource, start.elapsed().as_secs()), None);
        }
        sleep(Duration::from_secs(if step.resource == Image { 60 } else { 1 })).await;
        if failing.contains(&step.resource) {
            bail!("{:?}", step.resource);
        }
        Ok(())
    };
    let errors = run_steps(plan.steps(), on_failure, perform).await;
    let errors = errors.iter().map(ToString::to_string).collect();
    Trace { started: started.into_inner(), errors, seconds: start.elapsed().as_secs() }
}

fn first_setup() -> Plan {
    let settings = fixtures::settings("");
    let mut desired = fixtures::desired(&settings);
    desired.image.pinned = Reading::Absent;
    plan::setup(&desired, &fixtures::absent())
}

fn full_cleanup() -> Plan {
    let settings = fixtures::settings("");
    let observed = fixtures::healthy(&fixtures::desired(&settings));
    plan::cleanup(&settings, &observed, &Reading::Absent, Scope::Everything)
}

#[tokio::test(start_paused = true)]
async fn each_step_starts_as_soon_as_its_own_prerequisites_are_done() {
    let trace = trace(&first_setup(), OnFailure::Cancel, &[]).await;
    let expected = [
        (Namespace, 0),
        (Repository, 1),
        (IamRole, 1),
        (ServiceAccount, 1),
        (Role, 1),
        (Token, 1),
        (Image, 2),
        (Association, 2),
        (RoleBinding, 2),
        (Template(RoleName::DEFAULT), 2),
        (Pool(RoleName::DEFAULT), 3),
        (Brain, 63),
    ];
    assert_eq!(trace.started, BTreeMap::from(expected));
    assert!(trace.errors.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_setup_cancels_the_steps_that_are_running() {
    let trace = trace(&first_setup(), OnFailure::Cancel, &[Template(RoleName::DEFAULT)]).await;
    assert_eq!(trace.errors, ["Template(default)"]);
    assert_eq!(trace.seconds, 3);
    assert!(trace.started.contains_key(&Image) && !trace.started.contains_key(&Pool(RoleName::DEFAULT)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_cleanup_holds_back_only_the_steps_that_wait_for_it() {
    let trace = trace(&full_cleanup(), OnFailure::Continue, &[Pool(RoleName::DEFAULT), Repository]).await;
    assert_eq!(trace.errors, ["Pool(default)", "Repository"]);
    assert_eq!(
        Vec::from_iter(trace.started.into_keys()),
        [Repository, IamRole, Association, Pool(RoleName::DEFAULT), Brain]
    );
}
