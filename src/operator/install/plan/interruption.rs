//! Makes a plan of `setup` wait for the work that it would interrupt.

use super::graph::Plan;
use super::operation::Operation;
use super::step::{Action, Step, StepId};
use crate::operator::install::activity::Activity;
use crate::operator::install::resource::Resource;
use crate::shared::names;

/// No running turn notices a change to these.
const UNNOTICED: [Resource; 3] = [Resource::Namespace, Resource::Repository, Resource::Image];

impl Plan {
    /// Whether the plan replaces the brain, or takes its token or its credentials away.
    pub fn interrupts_work(&self) -> bool {
        let ends_association = self.steps().iter().any(|step| step.id == StepId::OldAssociation);
        self.change(Resource::Brain).is_some() || self.mints_token() || ends_association
    }

    /// Holds back every change that a turn could notice until the brain is idle.
    ///
    /// The wait follows the image's build, during which turns come and go. Those changes can take minutes too, so the
    /// brain's own change gets a second wait, for a turn that has started meanwhile.
    pub fn after_waiting_for(self, activity: &Activity) -> Self {
        let mut steps = self.steps().to_vec();
        let mut waits: Vec<Step> = Vec::new();
        // A Secret that is no longer needed, and an adoption's labels, come after the brain's change anyway.
        let position_of_brain = steps.iter().position(changes_the_brain).unwrap_or(steps.len());
        for step in steps[..position_of_brain].iter_mut().filter(|step| is_noticeable(step)) {
            step.after.push(StepId::Idle);
        }
        if steps.iter().any(|step| step.after.contains(&StepId::Idle)) {
            waits.push(wait(StepId::Idle).after([Resource::Repository, Resource::Image].map(StepId::Change)));
        }
        if let Some(brain) = steps.get_mut(position_of_brain) {
            let last =
                if waits.is_empty() { wait(StepId::Idle) } else { wait(StepId::StillIdle).after([StepId::Idle]) };
            let last = last.after(brain.after.clone());
            brain.after.push(last.id);
            waits.push(last);
        }
        if let Some(first) = waits.first_mut().filter(|_| !activity.work.is_empty()) {
            first.reason = format!("until this has ended: {}", activity.describe());
        }
        // Being first in the list puts each wait right after its prerequisites.
        steps.splice(..0, waits);
        Self::new(self.purpose, steps, self.obstacles)
    }
}

fn is_noticeable(step: &Step) -> bool {
    step.action.is_change() && !UNNOTICED.contains(&step.resource)
}

fn changes_the_brain(step: &Step) -> bool {
    step.id == StepId::Change(Resource::Brain)
}

fn wait(id: StepId) -> Step {
    let step = Step::new(Action::Wait, Resource::Brain, names::BRAIN, Operation::WaitUntilIdle);
    step.with_id(id).with_reason("until no turn is running")
}
