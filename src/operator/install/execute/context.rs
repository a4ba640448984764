//! What the operations of one run share.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, bail};

use crate::operator::aws::Tags;
use crate::operator::install::desired::Desired;
use crate::operator::install::finding::State;
use crate::operator::install::observe::Observed;
use crate::operator::install::ownership::{Owner, Ownership};
use crate::operator::install::plan::Step;
use crate::operator::settings::Settings;
use crate::operator::target::{Target, install_id, tags};
use crate::operator::ui::{Failure, Printer};

pub struct RunContext<'a> {
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub printer: &'a Printer,
    pub owner: Owner,
    outputs: Mutex<StepOutputs<'a>>,
}

/// The values that a step may make for later steps. Each starts as what was observed.
pub struct StepOutputs<'a> {
    /// Steps fill in its token and its image.
    pub desired: Desired<'a>,
    pub role_arn: Option<String>,
    pub repository_uri: Option<String>,
}

impl<'a> RunContext<'a> {
    pub fn new(target: &'a Target, observed: &Observed, desired: Desired<'a>, printer: &'a Printer) -> Self {
        let repository = observed.repository().and_then(|repository| repository.reading.present());
        let outputs = StepOutputs {
            desired,
            role_arn: observed.role().map(|role| role.arn.clone()),
            repository_uri: repository.map(|repository| repository.uri.clone()),
        };
        let settings = &target.settings;
        Self { target, settings, printer, owner: observed.owner(settings), outputs: Mutex::new(outputs) }
    }

    pub fn outputs(&self) -> MutexGuard<'_, StepOutputs<'a>> {
        self.outputs.lock().expect("no step panics while it holds the outputs")
    }

    /// What is desired, with all that steps have made so far.
    pub fn desired(&self) -> Desired<'a> {
        self.outputs().desired.clone()
    }

    pub fn tags(&self) -> Tags {
        tags(&install_id(self.settings))
    }
}

/// Something of the same name can appear between the plan and the write.
pub fn require_ours(ownership: Ownership, step: &Step) -> Result<()> {
    if !ownership.is_ours() {
        let message =
            format!("{} appeared meanwhile and is not ours: {}", step.title(), State::from(ownership).detail());
        bail!(Failure::failed(message).hint("bh status"));
    }
    Ok(())
}

/// The failure for a resource that now needs a write which the plan does not name.
pub fn changed_since_planned(step: &Step) -> Failure {
    Failure::failed(format!("{} changed after the plan was made", step.title())).hint("run this command again")
}
