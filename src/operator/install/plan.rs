//! The planner: pure functions from settings and observations to plain data.

use serde::Serialize;
use serde_json::Value;

use super::desired::Desired;
use super::observe::Observed;
use super::survey::{Finding, State, is_our_claim, survey};
use super::{Resource, drift};
use crate::operator::reading::Reading;
use crate::operator::settings::Settings;
use crate::operator::ui::Failure;
use crate::operator::ui::table;
use crate::shared::names;
use crate::shared::text::join;
use crate::shared::untyped::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    pub action: Action,
    pub resource: Resource,
    pub name: String,
    pub reason: String,
}

impl Step {
    pub fn title(&self) -> String {
        format!("{} {}", self.resource.noun(), self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Resources that are foreign or undetermined, or that must stay because of one.
    pub obstacles: Vec<Finding>,
}

impl Plan {
    pub fn step(&self, resource: Resource) -> Option<&Step> {
        self.steps.iter().find(|step| step.resource == resource)
    }

    pub fn text(&self) -> String {
        let row = |step: &Step| vec![format!("{:?}", step.action).to_lowercase(), step.title(), step.reason.clone()];
        if self.steps.is_empty() {
            "nothing to change".into()
        } else {
            table(&self.steps.iter().map(row).collect::<Vec<_>>())
        }
    }

    pub fn is_undetermined(&self) -> bool {
        self.obstacles.iter().any(|finding| matches!(finding.state, State::Undetermined(_)))
    }

    /// The obstacles as one failure, after `outcome`, which says what was done about them.
    pub fn refusal(&self, outcome: &str, next: &str) -> Option<Failure> {
        let mut lines: Vec<(Vec<String>, &str)> = Vec::new();
        for finding in &self.obstacles {
            let why = finding.state.words().1;
            match lines.iter_mut().find(|(_, known)| *known == why) {
                Some((titles, _)) => titles.push(finding.title()),
                None => lines.push((vec![finding.title()], why)),
            }
        }
        let message =
            lines.iter().fold(outcome.to_owned(), |text, (titles, why)| format!("{text}\n{}: {why}", join(titles)));
        (!lines.is_empty()).then(|| match self.is_undetermined() {
            true => Failure::undetermined(message)
                .hint("run this command again once those can be read; `bh doctor` checks your permissions"),
            false => Failure::failed(message).hint(next),
        })
    }
}

fn drift_of(resource: Resource, desired: &Desired, observed: &Observed) -> Option<String> {
    let aws = observed.aws.as_ref();
    match resource {
        Resource::IamRole => drift::role(desired, aws?.role.present()?),
        Resource::Association => drift::association(aws?.association.present()?, &aws?.role),
        _ => {
            let live = observed.object(resource)?;
            let Some(wanted) = desired.manifest(resource) else { return Some("no longer needed".into()) };
            let going = live.is_terminating().then(|| "it is being deleted".into());
            going.or_else(|| drift::object(&wanted, live)).or_else(|| drift::in_pods(resource, desired, observed))
        }
    }
}

/// The survey, with drift. `image` is the name and the reading of an image that `setup` builds.
pub fn assess(desired: &Desired, observed: &Observed, image: Option<(&str, &Reading<String>)>) -> Vec<Finding> {
    let mut findings = survey(desired.settings, observed);
    findings.retain(|finding| {
        let unwanted = finding.resource.is_optional() && desired.manifest(finding.resource).is_none();
        !(unwanted && matches!(finding.state, State::Absent | State::Foreign(_)))
    });
    for finding in findings.iter_mut().filter(|finding| finding.state == State::Present) {
        match (finding.resource, &observed.sandboxes) {
            (Resource::Template | Resource::Pool | Resource::Brain, _)
                if let Reading::Undetermined(why) = observed.reading(Resource::Token) =>
            {
                finding.state = State::Undetermined(why.clone())
            }
            (Resource::Pool, Reading::Undetermined(why)) => finding.state = State::Undetermined(why.clone()),
            _ => finding.state = drift_of(finding.resource, desired, observed).map_or(State::Present, State::Drifted),
        }
    }
    findings.extend(image.map(|(name, reading)| Finding {
        resource: Resource::Image,
        name: name.into(),
        state: reading.known().map_or_else(
            |failure| State::Undetermined(failure.message),
            |found| found.map_or(State::Absent, |_| State::Present),
        ),
    }));
    findings.sort_by_key(|finding| finding.resource);
    findings
}

/// With any obstacle, there are no steps.
pub fn setup(findings: &[Finding], desired: &Desired) -> Plan {
    let mut plan = Plan::default();
    for finding in findings {
        let (action, reason) = match &finding.state {
            State::Present => continue,
            State::Absent => (Action::Create, ""),
            State::Drifted(why) if finding.resource.is_optional() && desired.manifest(finding.resource).is_none() => {
                (Action::Delete, why.as_str())
            }
            State::Drifted(why) => (Action::Update, why.as_str()),
            State::Foreign(_) | State::Undetermined(_) => {
                plan.obstacles.push(finding.clone());
                continue;
            }
        };
        plan.steps.push(Step { action, resource: finding.resource, name: finding.name.clone(), reason: reason.into() });
    }
    if !plan.obstacles.is_empty() {
        plan.steps.clear();
    }
    plan
}

/// Why a resource of ours must outlive something that is not ours.
fn held_by(
    resource: Resource,
    findings: &[Finding],
    settings: &Settings,
    observed: &Observed,
    strangers: &[String],
) -> Option<String> {
    let foreign = |wanted: Resource| {
        findings.iter().any(|finding| finding.resource == wanted && matches!(finding.state, State::Foreign(_)))
    };
    let on_our_pool = |claim: &&Value| {
        claim.text("/spec/warmPoolRef/name") == names::POOL
            && !is_our_claim(claim, &settings.namespace, observed.is_blueprint())
    };
    match resource {
        Resource::Namespace if !strangers.is_empty() => Some(format!("it also holds {}", join(strangers))),
        // The namespace is the only evidence that the blueprint's resources are this install's.
        Resource::Namespace if observed.is_blueprint() && foreign(Resource::IamRole) => {
            Some("its IAM role stays".into())
        }
        Resource::Namespace => findings
            .iter()
            .find(|finding| finding.resource.object("").is_some() && foreign(finding.resource))
            .map(|finding| format!("it also holds {}", finding.title())),
        // The template owns the network policy.
        Resource::Template if foreign(Resource::Pool) => {
            Some("its network policy confines a pool that is not ours".into())
        }
        Resource::Template => observed
            .claims
            .found()
            .iter()
            .find(on_our_pool)
            .map(|claim| format!("its network policy confines the claim {}, which is not ours", claim.name())),
        Resource::IamRole if foreign(Resource::Association) => {
            let aws = observed.aws.as_ref()?;
            (aws.association.present()?.role_arn == aws.role.present()?.arn)
                .then(|| "an association that is not ours uses it".into())
        }
        _ => None,
    }
}

/// Foreign resources are skipped; after any failed read there are no steps. `strangers` are others' objects in the namespace.
pub fn cleanup(settings: &Settings, observed: &Observed, strangers: &Reading<Vec<String>>) -> Plan {
    let (findings, mut plan) = (survey(settings, observed), Plan::default());
    if let Reading::Undetermined(why) = &observed.sandboxes {
        plan.obstacles.push(Finding {
            resource: Resource::Pool,
            name: names::POOL.into(),
            state: State::Undetermined(why.clone()),
        });
    }
    for finding in findings.iter().rev() {
        let state = match (&finding.state, strangers.known()) {
            (State::Absent, _) => continue,
            (state, Err(failure)) if state.is_ours() && finding.resource == Resource::Namespace => {
                State::Undetermined(failure.message)
            }
            (state, strangers) if state.is_ours() => {
                match held_by(
                    finding.resource,
                    &findings,
                    settings,
                    observed,
                    strangers.ok().flatten().map_or(&[], Vec::as_slice),
                ) {
                    Some(why) => State::Foreign(why),
                    None => {
                        plan.steps.push(Step {
                            action: Action::Delete,
                            resource: finding.resource,
                            name: finding.name.clone(),
                            reason: String::new(),
                        });
                        continue;
                    }
                }
            }
            (state, _) => state.clone(),
        };
        plan.obstacles.push(Finding { state, ..finding.clone() });
    }
    if plan.is_undetermined() {
        plan.steps.clear();
    }
    plan
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
