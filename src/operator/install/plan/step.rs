//! One step of a plan: what it does, to what, why, and after which other steps.

use serde::{Serialize, Serializer};

use super::operation::Operation;
use super::write::Write;
use crate::operator::install::resource::Resource;
use crate::shared::role::RoleName;

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub action: Action,
    pub resource: Resource,
    pub name: String,
    pub reason: String,
    pub id: StepId,
    /// The steps that must have succeeded before this one starts.
    pub after: Vec<StepId>,
    pub writes: Vec<Write>,
    #[serde(skip)]
    pub operation: Operation,
}

/// Names a step within its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepId {
    Idle,
    StillIdle,
    OldAssociation,
    HandsAdmitted(RoleName),
    BrainAdmitted,
    ProbesAdmitted,
    PoolReady(RoleName),
    Enforcement,
    BrainReady,
    BrainEgress,
    BrainVersion,
    RunnerImage,
    RulesInForce,
    BrainStopped,
    HandsStopped(RoleName),
    Record,
    /// The step that creates, updates or deletes this resource.
    Change(Resource),
    /// The step that deletes one of the roles and repositories of earlier setups, counted from 1.
    Other(usize),
}

impl StepId {
    fn role(self) -> Option<RoleName> {
        match self {
            Self::HandsAdmitted(role) | Self::PoolReady(role) | Self::HandsStopped(role) => Some(role),
            Self::Change(resource) => resource.role(),
            _ => None,
        }
    }
}

/// The step of a role from `bh.toml` ends in a colon and that role, as in `pool-ready:reader`.
impl Serialize for StepId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let word = match self {
            Self::Idle => "idle",
            Self::StillIdle => "still-idle",
            Self::OldAssociation => "old-association",
            Self::HandsAdmitted(_) => "hands-admitted",
            Self::BrainAdmitted => "brain-admitted",
            Self::ProbesAdmitted => "probes-admitted",
            Self::PoolReady(_) => "pool-ready",
            Self::Enforcement => "enforcement",
            Self::BrainReady => "brain-ready",
            Self::BrainEgress => "brain-egress",
            Self::BrainVersion => "brain-version",
            Self::RunnerImage => "runner-image",
            Self::RulesInForce => "rules-in-force",
            Self::BrainStopped => "brain-stopped",
            Self::HandsStopped(_) => "hands-stopped",
            Self::Record => "record",
            Self::Change(Resource::Schedule(name)) => &format!("schedule:{name}"),
            Self::Change(resource) => resource.kind(),
            Self::Other(number) => &format!("other-{number}"),
        };
        match self.role() {
            Some(role) if !role.is_default() => serializer.collect_str(&format_args!("{word}:{role}")),
            _ => serializer.serialize_str(word),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    /// Deletes the object, and creates it again. Scripts know only three changes, and find the deletion in `writes`.
    #[serde(rename = "update")]
    Replace,
    Delete,
    Wait,
    Probe,
}

impl Action {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
            Self::Wait => "wait",
            Self::Probe => "probe",
        }
    }

    /// Whether the step changes the install. The others see to it that the changes have taken effect.
    pub fn is_change(self) -> bool {
        !matches!(self, Self::Wait | Self::Probe)
    }
}

impl Step {
    /// The step that changes `resource`, with no reason and no prerequisites yet.
    pub(super) fn new(action: Action, resource: Resource, name: &str, operation: Operation) -> Self {
        Self {
            action,
            resource,
            name: name.into(),
            reason: String::new(),
            id: StepId::Change(resource),
            after: Vec::new(),
            writes: operation.writes(name),
            operation,
        }
    }

    pub(super) fn on_pool(action: Action, role: RoleName, operation: Operation) -> Self {
        Self::new(action, Resource::Pool(role), &role.pool(), operation)
    }

    /// The wait that comes before a template's deletion, since that takes its pods' network policy away.
    pub(super) fn until_hands_have_stopped(role: RoleName) -> Self {
        Self::new(Action::Wait, Resource::Template(role), &role.template(), Operation::WaitForHandsToStop(role))
            .with_id(StepId::HandsStopped(role))
            .with_reason("until no pod needs its network policy")
    }

    pub(super) fn with_id(self, id: StepId) -> Self {
        Self { id, ..self }
    }

    pub(super) fn with_reason(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub(super) fn after(mut self, prerequisites: impl IntoIterator<Item = StepId>) -> Self {
        self.after.extend(prerequisites);
        self
    }

    pub fn title(&self) -> String {
        self.resource.title(&self.name)
    }
}
