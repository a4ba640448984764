//! Makes a plan of `setup` ask whether the cluster would admit its pods, before it gives up those that work.

use super::operation::Operation;
use super::step::{Action, Step, StepId};
use crate::operator::install::admission::Workload;
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::operator::settings::Settings;
use crate::shared::names;
use crate::shared::role::RoleName;

/// A dry run of the brain's pod needs these.
const NEEDED_FOR_CHECKS: [Resource; 4] =
    [Resource::Namespace, Resource::Repository, Resource::Image, Resource::ServiceAccount];

/// Adds a check for each kind of pod that `steps` bring about, and holds the changes back until those have passed.
///
/// A first install has nothing to lose, so its pool need not wait for the brain's image and the check that follows it.
pub(super) fn add_checks(steps: &mut Vec<Step>, settings: &Settings, observed: &Observed) {
    let has = |id| steps.iter().any(|step| step.id == id);
    let is_live =
        [Resource::Template(RoleName::DEFAULT), Resource::Brain].iter().any(|&part| observed.object(part).is_some());
    // An adoption changes the namespace last, and the checks need only that it exists.
    let namespace = observed.object(Resource::Namespace).is_none().then_some(StepId::Change(Resource::Namespace));
    let mut checks = Vec::new();
    for role in settings.role_names() {
        if has(StepId::Change(Resource::Template(role))) || has(StepId::Change(Resource::Pool(role))) {
            let image = settings.preset_in(role).map(|_| StepId::Change(Resource::Image));
            checks.push(check(Workload::Hands(role)).after(namespace).after(image));
        }
    }
    if has(StepId::Enforcement) && is_live {
        checks.push(check(Workload::Probes));
    }
    if has(StepId::Change(Resource::Brain)) {
        let parts = [Resource::Image, Resource::ServiceAccount].map(StepId::Change);
        checks.push(check(Workload::Brain).after(namespace).after(parts));
    }

    for step in steps.iter_mut().filter(|step| step.action.is_change()) {
        match step.resource {
            resource if is_live && !NEEDED_FOR_CHECKS.contains(&resource) => {
                step.after.extend(checks.iter().map(|check| check.id));
            }
            Resource::Template(role) | Resource::Pool(role) => step.after.push(StepId::HandsAdmitted(role)),
            Resource::Brain => step.after.push(StepId::BrainAdmitted),
            _ => {}
        }
    }
    // Being first in the list puts each check right after its prerequisites.
    steps.splice(..0, checks);
}

fn check(workload: Workload) -> Step {
    let operation = Operation::CheckAdmission(workload);
    let step = match workload {
        Workload::Hands(role) => Step::on_pool(Action::Probe, role, operation).with_id(StepId::HandsAdmitted(role)),
        Workload::Probes => Step::on_pool(Action::Probe, RoleName::DEFAULT, operation).with_id(StepId::ProbesAdmitted),
        Workload::Brain => {
            Step::new(Action::Probe, Resource::Brain, names::BRAIN, operation).with_id(StepId::BrainAdmitted)
        }
    };
    step.with_reason(&format!("whether the cluster would admit {}", workload.noun()))
}
