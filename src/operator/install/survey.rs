//! Decides whose each resource is. A pure function of settings and observations.

use serde::Serialize;
use serde_json::Value;

use super::Resource;
use super::observe::{InAws, Observed};
use crate::operator::aws::{Association, Role, Tags};
use crate::operator::reading::Reading;
use crate::operator::settings::Settings;
use crate::operator::target::install_id;
use crate::shared::names;
use crate::shared::text::{count, join};
use crate::shared::untyped::Object;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "detail", rename_all = "lowercase")]
pub enum State {
    Present,
    Absent,
    /// Ours, and not as `setup` would leave it.
    Drifted(String),
    /// Not ours to change or delete.
    Foreign(String),
    Undetermined(String),
}

impl State {
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Present | Self::Drifted(_))
    }

    pub fn words(&self) -> (&'static str, &str) {
        match self {
            Self::Present => ("present", ""),
            Self::Absent => ("absent", ""),
            Self::Drifted(detail) => ("drifted", detail),
            Self::Foreign(detail) => ("foreign", detail),
            Self::Undetermined(detail) => ("undetermined", detail),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub resource: Resource,
    pub name: String,
    #[serde(flatten)]
    pub state: State,
}

impl Finding {
    pub fn title(&self) -> String {
        format!("{} {}", self.resource.noun(), self.name)
    }
}

const ADOPTED: &str = "made from the blueprint by hand, and not yet marked as this install's";

fn judge<T>(reading: &Reading<T>, present: impl FnOnce(&T) -> State) -> State {
    match reading {
        Reading::Present(found) => present(found),
        Reading::Absent => State::Absent,
        Reading::Undetermined(why) => State::Undetermined(why.clone()),
    }
}

/// Ours, or the blueprint's while that is being adopted.
pub fn may_be_ours(tags: &Tags, install: &str, adopting: bool) -> bool {
    tags.get(names::MANAGED_BY_TAG).is_some_and(|value| value == names::PRODUCT)
        && tags.get(names::INSTALL).map_or(adopting, |value| value == install)
}

pub fn object_state(object: &Value, namespace: &str, adopting: bool) -> State {
    match (object.label(names::MANAGED_BY_LABEL), object.label(names::INSTALL)) {
        (Some(names::PRODUCT), Some(install)) if install == namespace => State::Present,
        (_, Some(install)) if install != namespace => {
            State::Foreign(format!("it is labelled for the install {install}"))
        }
        (Some(names::PRODUCT) | None, None) if adopting => State::Drifted(ADOPTED.into()),
        (Some(manager), _) if manager != names::PRODUCT => State::Foreign(format!("it is managed by {manager}")),
        _ => State::Foreign("it lacks this install's labels".into()),
    }
}

/// The blueprint's claims have no label of ours, only its pool.
pub fn is_our_claim(claim: &Value, namespace: &str, adopting: bool) -> bool {
    object_state(claim, namespace, adopting && claim.text("/spec/warmPoolRef/name") == names::POOL).is_ours()
}

pub fn is_our_probe(object: &Value, namespace: &str) -> bool {
    object.label(names::PROBE_LABEL).is_some() && object_state(object, namespace, false).is_ours()
}

pub struct Owner<'a> {
    install: String,
    observed: &'a Observed,
}

impl<'a> Owner<'a> {
    pub fn new(settings: &Settings, observed: &'a Observed) -> Self {
        Self { install: install_id(settings), observed }
    }

    pub fn tagged(&self, tags: &Tags) -> State {
        match tags.get(names::INSTALL) {
            _ if may_be_ours(tags, &self.install, false) => State::Present,
            Some(other) if *other != self.install => State::Foreign(format!("it is tagged for the install {other}")),
            _ if !may_be_ours(tags, &self.install, true) => {
                State::Foreign(format!("it lacks the tag {}={}", names::MANAGED_BY_TAG, names::PRODUCT))
            }
            _ => self.unclaimed(),
        }
    }

    /// The blueprint's tag does not say which install made a resource. Only its namespace, alone of its kind, does.
    fn unclaimed(&self) -> State {
        let remedy = format!("if it is this install's, tag it {}={}", names::INSTALL, self.install);
        match (self.observed.reading(Resource::Namespace), &self.observed.blueprint_neighbours) {
            (Reading::Undetermined(why), _) | (_, Reading::Undetermined(why)) => State::Undetermined(why.clone()),
            _ if !self.observed.is_blueprint() => {
                State::Foreign(format!("a blueprint install elsewhere may use it; {remedy}"))
            }
            (_, Reading::Present(others)) if !others.is_empty() => {
                State::Foreign(format!("the install in {} may share it; {remedy}", join(others)))
            }
            _ => State::Drifted(ADOPTED.into()),
        }
    }

    pub fn role(&self, role: &Role) -> State {
        match self.tagged(&role.tags) {
            state if state.is_ours() && !role.additions.is_empty() => {
                State::Foreign(format!("it has gained {}; remove that first", join(&role.additions)))
            }
            state => state,
        }
    }

    /// The blueprint's association has no tag: it is known by its namespace and its role.
    pub fn association(&self, association: &Association, role: &Reading<Role>) -> State {
        if let Some(owner) = &association.owner {
            return State::Foreign(format!("it belongs to the add-on {owner}"));
        }
        let blueprints = association.tags.get(names::MANAGED_BY_TAG).is_none_or(|value| value == names::PRODUCT)
            && !association.tags.contains_key(names::INSTALL);
        match role {
            _ if !(blueprints && self.observed.is_blueprint()) => self.tagged(&association.tags),
            Reading::Present(role)
                if role.arn == association.role_arn && may_be_ours(&role.tags, &self.install, true) =>
            {
                State::Drifted(ADOPTED.into())
            }
            Reading::Undetermined(why) => State::Undetermined(why.clone()),
            _ => State::Foreign(format!("it is for the role {}", association.role_arn)),
        }
    }

    fn aws_findings(&self, aws: &InAws, namespace: &str) -> Vec<Finding> {
        let repository = aws.repository.iter().map(|reading| {
            (Resource::Repository, aws.repository_name.clone(), judge(reading, |found| self.tagged(&found.tags)))
        });
        let others = [
            (Resource::IamRole, aws.role_name.clone(), judge(&aws.role, |role| self.role(role))),
            (
                Resource::Association,
                format!("{namespace}/{}", names::BRAIN),
                judge(&aws.association, |found| self.association(found, &aws.role)),
            ),
        ];
        repository.chain(others).map(|(resource, name, state)| Finding { resource, name, state }).collect()
    }
}

/// One finding for a collection, or none when we have nothing in it.
fn collection(
    resource: Resource,
    noun: &str,
    readings: &[&Reading<Vec<Value>>],
    ours: impl Fn(&Value) -> bool,
) -> Option<Finding> {
    if let Some(failure) = readings.iter().find_map(|reading| reading.known().err()) {
        return Some(Finding { resource, name: "(unread)".into(), state: State::Undetermined(failure.message) });
    }
    let found = readings.iter().flat_map(|reading| reading.found()).filter(|object| ours(object)).count();
    (found > 0).then(|| Finding { resource, name: format!("({})", count(found, noun)), state: State::Present })
}

/// Every resource, in order of creation. Drift here means only that adoption is pending.
pub fn survey(settings: &Settings, observed: &Observed) -> Vec<Finding> {
    let (namespace, adopting) = (settings.namespace.as_str(), observed.is_blueprint());
    let mut findings: Vec<Finding> = Resource::OBJECTS
        .iter()
        .map(|(resource, ..)| Finding {
            resource: *resource,
            name: resource.object(namespace).map_or("", |(_, name)| name).to_owned(),
            state: judge(observed.reading(*resource), |object| {
                object_state(object, namespace, adopting && !resource.is_optional())
            }),
        })
        .collect();
    findings.extend(observed.aws.iter().flat_map(|aws| Owner::new(settings, observed).aws_findings(aws, namespace)));
    findings.extend(collection(Resource::Claims, "live claim", &[&observed.claims], |claim| {
        is_our_claim(claim, namespace, adopting)
    }));
    findings.extend(collection(Resource::Probes, "object", &[&observed.pods, &observed.probe_namespaces], |probe| {
        is_our_probe(probe, namespace)
    }));
    findings.sort_by_key(|finding| finding.resource);
    findings
}
