//! Plans `cleanup`.

use k8s_openapi::api::core::v1::{Namespace, Pod};

use super::graph::{Plan, Purpose};
use super::operation::{Operation, Seen};
use super::step::{Action, Step, StepId};
use crate::operator::install::finding::{Finding, State, classify_ownership, find_others};
use crate::operator::install::observe::Observed;
use crate::operator::install::ownership::Owner;
use crate::operator::install::resource::{ObjectId, Resource};
use crate::operator::reading::Reading;
use crate::operator::runs::RunId;
use crate::operator::settings::Settings;
use crate::shared::kube::{Object, SandboxClaim};
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::text::join;

/// How much of the install a plan may delete.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Everything,
    /// Only what the operator agreed to in this earlier plan.
    Agreed(&'a Plan),
}

impl Scope<'_> {
    fn covers(self, finding: &Finding) -> bool {
        let Self::Agreed(plan) = self else { return true };
        match finding.resource {
            // Claims and runs come and go all the time, and none can outlive the install.
            Resource::Claims | Resource::Runs => true,
            Resource::IamRole | Resource::Repository => plan.steps().iter().any(|step| step.title() == finding.title()),
            resource => plan.change(resource).is_some(),
        }
    }
}

/// Skips what is foreign. After a failed read, the plan has no steps, unless only an earlier setup's role or repository
/// is unread. The operator's policy need not cover that any more, so it stays, with the namespace that records it.
///
/// `foreign_objects` names what others have put in the namespace.
pub fn cleanup(settings: &Settings, observed: &Observed, foreign_objects: &Reading<Vec<String>>, scope: Scope) -> Plan {
    let current = classify_ownership(settings, observed);
    let others = others(settings, observed);
    let findings = [current.as_slice(), others.as_slice()].concat();
    let owner = observed.owner(settings);
    let namespace = &settings.namespace;
    let planner = Planner { namespace, observed, foreign_objects, findings: &findings, others: &others, owner, scope };

    let mut steps = Vec::new();
    let mut obstacles = Vec::new();
    if let Some(why) = observed.warm_sandboxes.failure() {
        let role = RoleName::DEFAULT;
        obstacles.push(Finding::new(Resource::Pool(role), role.pool(), State::Undetermined(why.into())));
    }
    for finding in findings.iter().rev().filter(|finding| finding.state != State::Absent) {
        if let Some(state) = planner.obstacle(finding) {
            obstacles.push(Finding { state, ..finding.clone() });
        } else if let Some(operation) = planner.operation(finding.resource) {
            let step = Step::new(Action::Delete, finding.resource, &finding.name, operation);
            steps.push(step.with_id(planner.step_id(finding)).with_reason(&planner.what_is_lost(finding.resource)));
        }
    }
    if obstacles.iter().any(|finding| finding.state.is_undetermined() && !others.contains(finding)) {
        steps.clear();
    }
    order_after_dependents(&mut steps);
    add_waits_for_pods(&mut steps);
    planner.add_record(&mut steps);
    Plan::new(Purpose::Cleanup, steps, obstacles)
}

/// Without an account, whatever the namespace records of AWS is out of sight.
fn others(settings: &Settings, observed: &Observed) -> Vec<Finding> {
    if observed.aws.is_some() {
        return find_others(settings, observed);
    }
    let record = observed.record();
    let unread = State::Undetermined("AWS is read only with PLATFORM=eks".into());
    let repositories = record.repositories.iter().map(|name| Finding::new(Resource::Repository, name, unread.clone()));
    let roles = record.roles.iter().map(|name| Finding::new(Resource::IamRole, name, unread.clone()));
    repositories.chain(roles).collect()
}

struct Planner<'a> {
    namespace: &'a str,
    observed: &'a Observed,
    foreign_objects: &'a Reading<Vec<String>>,
    findings: &'a [Finding],
    /// Those of the findings that are about an earlier setup's roles and repositories.
    others: &'a [Finding],
    owner: Owner,
    scope: Scope<'a>,
}

impl Planner<'_> {
    fn step_id(&self, finding: &Finding) -> StepId {
        match self.others.iter().position(|other| other == finding) {
            Some(position) => StepId::Other(position + 1),
            None => StepId::Change(finding.resource),
        }
    }

    /// Why a resource must stay, as the state to report for it.
    fn obstacle(&self, finding: &Finding) -> Option<State> {
        if !finding.state.is_ours() {
            return Some(finding.state.clone());
        }
        self.held_by_others(finding).or_else(|| self.held_by_scope(finding))
    }

    fn held_by_others(&self, finding: &Finding) -> Option<State> {
        match finding.resource {
            Resource::Namespace => match self.foreign_objects.failure() {
                Some(why) => Some(State::Undetermined(why.into())),
                None => self.what_holds_the_namespace().map(State::Foreign),
            },
            Resource::Template(role) => self.what_holds_the_template(role).map(State::Foreign),
            Resource::IamRole if self.foreign_association_uses(&finding.name) => {
                Some(State::Foreign("an association that is not ours uses it".into()))
            }
            _ => None,
        }
    }

    /// What the operator did not agree to stays, and so does all that it needs.
    fn held_by_scope(&self, held: &Finding) -> Option<State> {
        let is_unagreed = |finding: &&Finding| {
            let is_deletable = finding.state.is_ours() && self.operation(finding.resource).is_some();
            is_deletable && self.held_by_others(finding).is_none() && !self.scope.covers(finding)
        };
        let unagreed: Vec<&Finding> = self.findings.iter().filter(is_unagreed).collect();
        if unagreed.contains(&held) {
            return Some(State::Foreign("it was not in the plan that you agreed to".into()));
        }
        let dependent = unagreed.iter().find(|finding| finding.resource.needs(held.resource))?;
        Some(State::Foreign(format!("{} stays, and needs it", dependent.title())))
    }

    fn is_foreign(&self, resource: Resource) -> bool {
        self.findings.iter().any(|finding| finding.resource == resource && finding.state.is_foreign())
    }

    fn what_holds_the_namespace(&self) -> Option<String> {
        if !self.foreign_objects.items().is_empty() {
            return Some(format!("it also holds {}", join(self.foreign_objects.items())));
        }
        // The namespace is the only evidence that the blueprint's resources are this install's.
        if self.observed.is_blueprint() && self.is_foreign(Resource::IamRole) {
            return Some("its IAM role stays".into());
        }
        let unread = self.others.iter().find(|finding| finding.state.is_undetermined());
        if let Some(kept) = unread.or_else(|| self.findings.iter().find(|finding| self.is_kept_by_record(finding))) {
            return Some(format!("it records the name of {}", kept.title()));
        }
        let foreign =
            self.findings.iter().find(|finding| finding.resource.is_object() && finding.state.is_foreign())?;
        Some(format!("it also holds {}", foreign.title()))
    }

    /// Whether this is a role of ours that must stay for now, and that the next run will find only through the record.
    fn is_kept_by_record(&self, finding: &Finding) -> bool {
        let Some(aws) = self.observed.aws.as_ref().filter(|_| finding.resource == Resource::IamRole) else {
            return false;
        };
        let name = &finding.name;
        let role = aws.roles().find(|role| role.name == *name).and_then(|role| role.reading.present());
        let has_our_tags = role.is_some_and(|role| self.owner.may_own(&role.tags));
        let stays = finding.state.is_foreign() || self.foreign_association_uses(name);
        let is_in_the_settings = aws.role.name == *name && aws.role.instead_of.is_none();
        let is_associated = aws.association.present().is_some_and(|association| association.role_name() == name);
        let is_recorded = is_associated || self.observed.record().roles.contains(name);
        has_our_tags && stays && is_recorded && !is_in_the_settings
    }

    /// The template owns the hands' network policy, which must outlive every pod that was made from it.
    fn what_holds_the_template(&self, role: RoleName) -> Option<String> {
        if self.is_foreign(Resource::Pool(role)) {
            return Some("its network policy confines a pool that is not ours".into());
        }
        let foreign = self.observed.claims_of(role).find(|claim| !self.owner.claim(claim).is_ours())?;
        Some(format!("its network policy confines the claim {}, which is not ours", foreign.name()))
    }

    fn foreign_association_uses(&self, role: &str) -> bool {
        let Some(association) = self.observed.association() else { return false };
        self.is_foreign(Resource::Association) && association.role_name() == role
    }

    /// Names the sandboxes, since only their sessions know whether their work has been collected.
    fn what_is_lost(&self, resource: Resource) -> String {
        if resource == Resource::Runs {
            return "each is cancelled and first stores its work, or cleanup stops here".into();
        }
        if resource != Resource::Claims {
            return String::new();
        }
        let describe = |claim: &SandboxClaim| match claim.label(names::SESSION_LABEL) {
            Some(session) => format!("{} of session {session}", claim.name()),
            None => claim.name().to_owned(),
        };
        let ours = self.observed.claims.items().iter().filter(|claim| self.owner.claim(claim).is_ours());
        // No step deletes a claim while a run has one.
        let at_risk = join(ours.filter(|claim| RunId::of_claim(claim).is_none()).map(describe));
        if at_risk.is_empty() { at_risk } else { format!("any uncollected work in {at_risk}") }
    }

    /// An install from before the record loses its role's name with its association. If `cleanup` were then cut off,
    /// the next run would find the role only under the default name.
    fn add_record(&self, steps: &mut Vec<Step>) {
        let Some(namespace) = self.observed.object(Resource::Namespace) else { return };
        let Some(association) = self.observed.association() else { return };
        let Some(deletion) = steps.iter_mut().find(|step| step.resource == Resource::Association) else { return };
        let role = association.role_name();
        let mut record = self.observed.record();
        let is_findable = record.roles.contains(role) || role == format!("{}-brain", self.namespace);
        let is_ours = self.findings.iter().any(|finding| finding.resource == Resource::IamRole && finding.name == role);
        if is_findable || !is_ours || namespace.is_terminating() || !self.owner.labelled(namespace).is_ours() {
            return;
        }
        deletion.after.push(StepId::Record);
        record.roles.insert(role.into());
        let namespace = Seen::new(ObjectId::new::<Namespace>(self.namespace, None), namespace);
        let operation = Operation::StoreRecord { namespace, record };
        let step = Step::new(Action::Update, Resource::Namespace, self.namespace, operation)
            .with_id(StepId::Record)
            .with_reason("to note the name of its IAM role, in case this run is cut off");
        steps.insert(0, step);
    }

    fn operation(&self, resource: Resource) -> Option<Operation> {
        let operation = match resource {
            Resource::Repository => Operation::DeleteRepository,
            // The image goes with its repository.
            Resource::Image => return None,
            Resource::IamRole => Operation::DeleteRole,
            Resource::Association => Operation::DeleteAssociation { id: self.observed.association()?.id.clone() },
            Resource::Claims => Operation::DeleteClaims,
            Resource::Runs => Operation::StopRuns,
            Resource::Probes => Operation::Delete(self.probes()),
            Resource::Namespace
            | Resource::ServiceAccount
            | Resource::Role
            | Resource::RoleBinding
            | Resource::Token
            | Resource::ModelKey
            | Resource::PullSecret
            | Resource::HttpCredentials
            | Resource::EgressPolicy
            | Resource::DomainPolicy
            | Resource::Rules
            | Resource::Template(_)
            | Resource::Pool(_)
            | Resource::RunnerAccount
            | Resource::RunnerRole
            | Resource::RunnerBinding
            | Resource::RunnerSecret
            | Resource::Runner
            | Resource::Schedule(_)
            | Resource::Brain => {
                let seen = Seen::new(resource.object(self.namespace)?, self.observed.object(resource)?);
                Operation::Delete(vec![seen])
            }
        };
        Some(operation)
    }

    fn probes(&self) -> Vec<Seen> {
        let mut probes = Vec::new();
        for pod in self.observed.pods.items().iter().filter(|pod| self.owner.owns_probe(*pod)) {
            probes.push(Seen::new(ObjectId::new::<Pod>(pod.name(), Some(self.namespace)), pod));
        }
        for namespace in self.observed.probe_namespaces.items().iter().filter(|found| self.owner.owns_probe(*found)) {
            probes.push(Seen::new(ObjectId::new::<Namespace>(namespace.name(), None), namespace));
        }
        probes
    }
}

/// A resource goes after everything that needs it.
fn order_after_dependents(steps: &mut [Step]) {
    let deletions = steps.to_vec();
    for step in steps {
        let dependents = deletions.iter().filter(|other| other.resource.needs(step.resource));
        step.after.extend(dependents.map(|other| other.id));
    }
}

/// Every object that confines or serves a pod outlives the pods. Above all, the template owns their network policy.
fn add_waits_for_pods(steps: &mut Vec<Step>) {
    let pod_owners: Vec<StepId> = steps.iter().filter(|step| has_pods(step.resource)).map(|step| step.id).collect();
    let mut waits = Vec::new();
    // Where a template stays, somebody else's hands may be running, and would never stop.
    for step in steps.iter().rev() {
        if let Resource::Template(role) = step.resource {
            waits.push(Step::until_hands_have_stopped(role).after(pod_owners.clone()).after([StepId::BrainStopped]));
        }
    }
    for step in steps
        .iter_mut()
        .filter(|step| step.resource.is_object() && !has_pods(step.resource) && !step.resource.is_cron_job())
    {
        step.after.extend(&pod_owners);
        step.after.extend(waits.iter().map(|wait| wait.id));
    }
    if !waits.is_empty() && pod_owners.contains(&StepId::Change(Resource::Brain)) {
        let brain_stopped = Step::new(Action::Wait, Resource::Brain, names::BRAIN, Operation::WaitForBrainToStop)
            .with_id(StepId::BrainStopped)
            .with_reason("until its pod is gone")
            .after([Resource::Brain, Resource::Claims].map(StepId::Change));
        waits.insert(0, brain_stopped);
    }
    // Being first in the list puts each wait right after its prerequisites.
    steps.splice(..0, waits);
}

/// Deleting such a resource only begins to stop its pods.
fn has_pods(resource: Resource) -> bool {
    matches!(resource, Resource::Brain | Resource::Pool(_) | Resource::Claims | Resource::Probes)
}
