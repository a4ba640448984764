//! The removal of one install: a look at it, the plan that follows, and what to say before and after.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::activity::{Activity, Work};
use super::desired::Desired;
use super::discovery::{self, Discovered};
use super::execute::Executor;
use super::finding::Finding;
use super::foreign;
use super::observe::Observed;
use super::plan::{self, Plan, Scope, Step};
use super::record::Record;
use super::resource::Resource;
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Printer};
use crate::shared::kube::Object;

const OBSTACLE_HINT: &str = "remove or move what is not ours, then run `bh cleanup` again";

pub struct Removal {
    observed: Observed,
    unseen: Vec<String>,
    pub plan: Plan,
    pub activity: Activity,
}

#[derive(Serialize)]
pub struct RemovalReport<'a> {
    steps: Vec<&'a Step>,
    skipped: &'a [Finding],
    waits: Vec<&'a Step>,
    running: &'a [Work],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unseen: &'a [String],
}

impl Removal {
    /// Plans the removal of the install that the operator's settings name.
    pub async fn plan(target: &Target, scope: Scope<'_>) -> Self {
        let mut removal = Self::of_discovered(target, discovery::everything(target).await, scope).await;
        // A turn that holds no sandbox has no files to lose.
        if removal.destroys_sandboxes() {
            removal.read_activity(target).await;
        }
        removal
    }

    /// Plans the removal of somebody's install that a search has found, with these names.
    pub async fn of_listed(target: &Target, found: &Record, scope: Scope<'_>) -> Self {
        let mut removal = Self::of_discovered(target, discovery::listed(target, found).await, scope).await;
        removal.plan.delete_roles_after_repositories();
        removal.read_activity(target).await;
        removal
    }

    async fn of_discovered(target: &Target, discovered: Discovered, scope: Scope<'_>) -> Self {
        let Discovered { observed, unseen } = discovered;
        let foreign_objects = foreign::read(target, &observed).await;
        let plan = plan::cleanup(&target.settings, &observed, &foreign_objects, scope);
        Self { observed, unseen, plan, activity: Activity::default() }
    }

    async fn read_activity(&mut self, target: &Target) {
        if let Ok(kube) = target.kube() {
            self.activity = Activity::read(kube, self.observed.pods.items(), &[]).await;
        }
    }

    pub fn claims(&self) -> BTreeSet<&str> {
        self.observed.claims.items().iter().map(Object::name).collect()
    }

    pub fn report(&self) -> RemovalReport<'_> {
        RemovalReport {
            steps: self.plan.changes(),
            skipped: &self.plan.obstacles,
            waits: self.plan.waits(),
            running: &self.activity.work,
            unseen: &self.unseen,
        }
    }

    pub fn namespace_created(&self) -> Option<Timestamp> {
        self.observed.object(Resource::Namespace)?.created()
    }

    pub fn is_blueprint(&self) -> bool {
        self.observed.is_blueprint()
    }

    pub fn destroys_sandboxes(&self) -> bool {
        self.plan.change(Resource::Claims).is_some()
    }

    pub fn warn_of_losses(&self, printer: &Printer) {
        if let Some(claims) = self.plan.change(Resource::Claims)
            && !claims.reason.is_empty()
        {
            printer.warn(format!("cleanup destroys {}", claims.reason));
        }
        if let Some(cause) = &self.activity.unanswered {
            printer.warn(format!("cannot tell which turns are running ({cause})"));
        } else if !self.activity.work.is_empty() {
            printer.warn(format!("cleanup interrupts {}", self.activity.describe()));
        }
    }

    pub fn warn_of_the_unseen(&self, printer: &Printer) {
        for sentence in &self.unseen {
            printer.warn(sentence);
        }
    }

    pub async fn execute(&self, target: &Target, printer: &Printer) -> Result<()> {
        self.warn_of_losses(printer);
        let desired = Desired::new(&target.settings, &self.observed);
        Executor::new(target, &self.observed, desired, printer).run(&self.plan).await
    }

    /// Says how much is known to be gone once the plan has run, and fails if anything was left.
    pub fn conclude(&self, printer: &Printer) -> Result<(), Failure> {
        // A plan that a failed read has emptied looked at too little for these warnings to add anything.
        if self.plan.has_changes() || !self.plan.is_undetermined() {
            self.warn_of_the_unseen(printer);
        }
        self.require_nothing_left()?;
        if !self.plan.has_changes() {
            printer.done("nothing of this install was found");
        } else if self.unseen.is_empty() {
            printer.done("the install is gone");
        } else {
            printer.done("everything that was found has been deleted");
        }
        Ok(())
    }

    pub fn require_nothing_left(&self) -> Result<(), Failure> {
        let outcome = if self.plan.has_changes() { "these were left:" } else { "nothing was deleted, because of:" };
        self.plan.require_no_obstacles(outcome, OBSTACLE_HINT)
    }

    pub fn require_nothing_would_be_left(&self) -> Result<(), Failure> {
        self.plan.require_no_obstacles("cleanup would leave:", OBSTACLE_HINT)
    }
}
