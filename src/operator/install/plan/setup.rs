//! Plans `setup`.

use super::admission;
use super::graph::{Plan, Purpose};
use super::operation::{Confinement, OldBrain, Operation, Preparation, RoleUpdate, Seen, TokenSource, TokenWrite};
use super::step::{Action, Step, StepId};
use crate::operator::aws::TrustPolicy;
use crate::operator::install::desired::{Desired, Manifest, Token};
use crate::operator::install::drift::{self, RoleDrift};
use crate::operator::install::finding::{ADOPTION, Finding, State, detect_drift};
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::{ObjectId, Resource};
use crate::operator::settings::{AdmissionCheck, CREDENTIAL_PREFIX, ImageSource, Platform};
use crate::operator::ui::Failure;
use crate::shared::agents::{AgentName, Preset};
use crate::shared::config::Destination;
use crate::shared::digest::sha256;
use crate::shared::kube::Object;
use crate::shared::role::RoleName;
use crate::shared::{agents, names};

const OPTIONAL_SECRETS: [Resource; 3] = [Resource::ModelKey, Resource::PullSecret, Resource::HttpCredentials];

/// With any obstacle, the plan has no steps.
pub fn setup(desired: &Desired, observed: &Observed) -> Plan {
    let mut findings = detect_drift(desired, observed);
    let is_obstacle = |finding: &&Finding| finding.state.is_foreign() || finding.state.is_undetermined();
    let obstacles: Vec<Finding> = findings.iter().filter(is_obstacle).cloned().collect();
    if !obstacles.is_empty() {
        return Plan::new(Purpose::Setup, Vec::new(), obstacles);
    }
    if matches!(desired.token, Token::Rotated) {
        mark_rotation(&mut findings, desired);
    }
    let mut planner = Planner { desired, observed, steps: Vec::new() };
    for finding in findings.iter().filter(|finding| finding.state != State::Present) {
        planner.add_change(finding);
    }
    planner.add_waits();
    planner.add_runner_probe();
    planner.retire_roles();
    if desired.settings.admission_check == AdmissionCheck::DryRun {
        admission::add_checks(&mut planner.steps, desired.settings, observed);
    }
    if observed.is_blueprint() {
        planner.finish_adoption();
    }
    planner.add_version_probe();
    Plan::new(Purpose::Setup, planner.steps, Vec::new())
}

/// Fails unless the settings or the install give every secret that the brain needs.
pub fn require_secrets(desired: &Desired) -> Result<(), Failure> {
    if desired.settings.platform == Platform::Kubernetes && desired.model_key.is_none() {
        let failure = Failure::usage("the brain has no way to reach a model");
        return Err(failure.hint("set ANTHROPIC_API_KEY or BEDROCK_API_KEY"));
    }
    if let Some(runner) = &desired.runner {
        runner.require_secrets()?;
    }
    if let Some(agent) = codex_without_its_api(desired) {
        let failure = Failure::usage(format!("the agent {agent} needs OpenAI's Responses API, which Anthropic lacks"));
        return Err(failure.hint("give the agent a model_url and a credential"));
    }
    if let Some((name, _)) = desired.credentials.iter().find(|(_, value)| value.is_none()) {
        let names_it = |destination: &Destination| destination.credential.as_ref() == Some(name);
        let settings = desired.settings;
        let setting = match settings.roles.iter().find(|(_, role)| role.all_destinations().any(names_it)) {
            Some((role, _)) => &format!("role {role}"),
            None if settings.destinations.iter().any(names_it) => "HTTP_DESTINATIONS",
            None if settings.mcp_servers.destinations().any(names_it) => "an MCP server",
            None if agents::destinations(&settings.agents).any(names_it) => "an agent",
            None => "HANDS_EGRESS",
        };
        let failure = Failure::usage(format!("{setting} names the credential {name}, which is not set"));
        return Err(failure.hint(format!("set {CREDENTIAL_PREFIX}{name}='Authorization: Bearer …'")));
    }
    Ok(())
}

fn codex_without_its_api(desired: &Desired) -> Option<AgentName> {
    let on_install = desired.settings.agents.iter().filter(|(_, agent)| agent.model.server.is_none());
    let mut codexes = on_install.filter(|(_, agent)| agent.preset() == Some(Preset::Codex));
    let (name, _) = codexes.next()?;
    desired.uses_anthropic_api().then_some(*name)
}

/// Marks the resources that hold the token or its digest, or whose pods do.
fn mark_rotation(findings: &mut [Finding], desired: &Desired) {
    for finding in findings {
        let holds_the_token = match finding.resource.role() {
            Some(role) => desired.settings.hands_of(role).is_some(),
            None => matches!(finding.resource, Resource::Token | Resource::Brain),
        };
        if finding.state.is_ours() && holds_the_token {
            finding.state = State::Drifted("the token is rotated".into());
        }
    }
}

struct Planner<'a> {
    desired: &'a Desired<'a>,
    observed: &'a Observed,
    steps: Vec<Step>,
}

impl Planner<'_> {
    /// `finding` is absent or drifted. Findings come in the order of `Resource`.
    fn add_change(&mut self, finding: &Finding) {
        let resource = finding.resource;
        let operation = match resource {
            Resource::Repository => self.repository_operation(),
            Resource::Image => Operation::PublishImage { repository: self.image_repository() },
            Resource::IamRole => self.role_operation(),
            Resource::Association => return self.add_association(finding),
            // `setup` makes none of these, and leaves them to their sessions and to `cleanup`.
            Resource::Claims | Resource::Runs | Resource::Probes => return,
            // The runs that are under way need their identity to store their work and release their sandboxes.
            _ if self.retires_runner_part(resource) && self.observed.live_run_pods().next().is_some() => return,
            // The sandboxes of a role that has gone may hold work, and need the template's network policy.
            Resource::Template(role) if self.has_gone(role) && self.observed.claims_of(role).next().is_some() => return,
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
            | Resource::Brain => self.object_operation(resource),
        };
        let action = match (&operation, &finding.state) {
            (Operation::Delete(_), _) => Action::Delete,
            (Operation::Apply { preparation: Preparation::Delete(_), .. }, _) => Action::Replace,
            (Operation::StoreToken { write: TokenWrite::Replace(_), .. }, _) => Action::Replace,
            (_, State::Absent) => Action::Create,
            _ if resource == Resource::Rules && !self.desired.has_rules_secret => Action::Create,
            _ => Action::Update,
        };
        let mut step = self.change(action, finding, operation);
        if self.deletes_prerequisite(resource) {
            let all = self.observed.resources(self.desired.settings);
            let dependents = all.into_iter().filter(|other| other.needs(resource));
            step = step.after(dependents.map(StepId::Change));
        }
        self.steps.push(step);
    }

    fn change(&self, action: Action, finding: &Finding, operation: Operation) -> Step {
        let step = Step::new(action, finding.resource, &finding.name, operation);
        step.with_reason(finding.state.detail()).after(self.prerequisites(finding.resource))
    }

    fn prerequisites(&self, resource: Resource) -> Vec<StepId> {
        let mut needed: Vec<Resource> = self.resources().filter(|&other| resource.needs(other)).collect();
        needed.retain(|&other| !self.deletes_prerequisite(other));
        if resource.role().is_some_and(|role| self.desired.settings.preset_in(role).is_some()) {
            needed.push(Resource::Image);
        }
        if self.observed.is_blueprint() {
            // These exist already, and `finish_adoption` marks them after everything else.
            needed.retain(|other| !matches!(other, Resource::Namespace | Resource::Claims));
        }
        needed.into_iter().map(StepId::Change).collect()
    }

    /// The parts that the install is to have, which leaves out those of the roles that have gone.
    fn resources(&self) -> impl Iterator<Item = Resource> + use<> {
        Resource::all(self.desired.settings.role_names()).into_iter()
    }

    fn has_gone(&self, role: RoleName) -> bool {
        self.desired.settings.hands_of(role).is_none()
    }

    /// A role that has gone loses its rules first, so that it claims nothing more, then its pool, then its template.
    fn retire_roles(&mut self) {
        for resource in self.observed.resources(self.desired.settings) {
            let Some(role) = resource.role().filter(|role| self.has_gone(*role)) else { continue };
            if resource == Resource::Template(role) && self.keeps_pool_of(role) {
                self.steps.retain(|step| step.id != StepId::Change(resource));
            }
            let Some(deletion) = self.step(resource) else { continue };
            deletion.after = vec![StepId::BrainReady, StepId::RulesInForce];
            if resource == Resource::Template(role) {
                let wait = Step::until_hands_have_stopped(role).after(deletion.after.clone());
                deletion.after.push(wait.id);
                self.steps.push(wait.after([StepId::Change(Resource::Pool(role))]));
            }
        }
    }

    /// A pool that stays although its role has gone is somebody else's, and needs the template's network policy.
    fn keeps_pool_of(&self, role: RoleName) -> bool {
        self.observed.object(Resource::Pool(role)).is_some() && !self.changes(Resource::Pool(role))
    }

    /// What is no longer needed goes after its users have changed, since their old pods cannot start without it.
    fn deletes_prerequisite(&self, resource: Resource) -> bool {
        self.retires_runner_part(resource)
            || (OPTIONAL_SECRETS.contains(&resource) && self.desired.manifest(resource).is_none())
    }

    fn retires_runner_part(&self, resource: Resource) -> bool {
        resource.is_for_runs() && !resource.is_cron_job() && self.desired.manifest(resource).is_none()
    }

    fn step(&mut self, resource: Resource) -> Option<&mut Step> {
        self.steps.iter_mut().find(|step| step.id == StepId::Change(resource))
    }

    fn changes(&self, resource: Resource) -> bool {
        self.steps.iter().any(|step| step.id == StepId::Change(resource))
    }

    fn object_operation(&self, resource: Resource) -> Operation {
        let id = resource.object(&self.desired.settings.namespace).expect("the resource is an object");
        let live = self.observed.object(resource);
        let Some(manifest) = self.desired.manifest(resource) else {
            let live = live.expect("what is neither desired nor there needs no change");
            return Operation::Delete(vec![Seen::new(id, live)]);
        };
        if resource == Resource::Token {
            return self.token_operation(id, &manifest);
        }
        let preparation = live.map_or(Preparation::Nothing, |live| Preparation::needed(&manifest, live));
        Operation::Apply { id, preparation }
    }

    fn token_operation(&self, id: ObjectId, manifest: &Manifest) -> Operation {
        let write = match self.observed.object(Resource::Token) {
            None => TokenWrite::Create,
            Some(live) if live.is_terminating() || drift::needs_replacing(manifest, live) => {
                TokenWrite::Replace(Box::new(live.metadata.clone()))
            }
            Some(live) => TokenWrite::Patch(Box::new(live.metadata.clone())),
        };
        let source = match self.desired.token {
            Token::Known(_) => TokenSource::Kept,
            Token::Missing | Token::Rotated => {
                TokenSource::New { old_digest: self.observed.secret_text(Resource::Token, Token::KEY).map(sha256) }
            }
        };
        Operation::StoreToken { id, write, source }
    }

    fn repository_operation(&self) -> Operation {
        match self.observed.repository().and_then(|repository| repository.reading.present()) {
            Some(adopted) => Operation::TagRepository(adopted.clone()),
            None => Operation::CreateRepository,
        }
    }

    fn image_repository(&self) -> String {
        match &self.desired.settings.image.source {
            ImageSource::Registry(repository) => repository.to_string(),
            _ => self.desired.repository.clone().unwrap_or_default(),
        }
    }

    fn role_operation(&self) -> Operation {
        let Some(role) = self.observed.role() else { return Operation::CreateRole };
        let drift = drift::role(self.desired, role);
        let mut updates = Vec::new();
        if !role.tags.contains_key(names::INSTALL) {
            updates.push(RoleUpdate::Tags);
        }
        // The operator's policy may allow a change to the role only while the role has its boundary.
        if let Some(boundary) = &self.desired.settings.aws.boundary
            && drift.contains(&RoleDrift::Boundary)
        {
            updates.push(RoleUpdate::Boundary(boundary.clone()));
        }
        if drift.contains(&RoleDrift::Trust) {
            updates.push(RoleUpdate::Trust);
        }
        // IAM's reads lag behind its writes, so the policy is written even if it read as right.
        updates.push(RoleUpdate::Policy);
        Operation::UpdateRole(updates)
    }

    fn add_association(&mut self, finding: &Finding) {
        let trust = if self.changes(Resource::IamRole) { TrustPolicy::JustWritten } else { TrustPolicy::Unchanged };
        let step = match self.observed.association() {
            None => self.change(Action::Create, finding, Operation::CreateAssociation { replaces: None, trust }),
            Some(live) if drift::association(live, self.observed.role()).is_none() => {
                self.change(Action::Update, finding, Operation::TagAssociation(live.clone()))
            }
            Some(wrong) => {
                self.delete_old_association(finding, &wrong.id);
                let operation = Operation::CreateAssociation { replaces: Some(wrong.id.clone()), trust };
                self.change(Action::Replace, finding, operation).after([StepId::OldAssociation])
            }
        };
        self.steps.push(step);
    }

    /// This goes before the role. Once a deleted role is made again, nothing shows that the association is for the old.
    fn delete_old_association(&mut self, finding: &Finding, id: &str) {
        let operation = Operation::DeleteOldAssociation { id: id.into() };
        let step = Step::new(Action::Delete, Resource::Association, &finding.name, operation)
            .with_id(StepId::OldAssociation)
            .with_reason("to make room for the right one")
            .after(self.prerequisites(Resource::IamRole));
        self.steps.push(step);
        if let Some(role) = self.step(Resource::IamRole) {
            role.after.push(StepId::OldAssociation);
        }
    }

    /// The waits start when the brain can, so that a build of many minutes does not use up their deadlines.
    fn add_waits(&mut self) {
        let brain_can_start = self.prerequisites(Resource::Brain);
        for role in self.desired.settings.role_names() {
            let pool_ready = Step::on_pool(Action::Wait, role, Operation::WaitForPool(role))
                .with_id(StepId::PoolReady(role))
                .with_reason("until it is full of current pods")
                .after(brain_can_start.clone());
            self.steps.push(pool_ready);
        }

        let changes_confinement = self.changes(Resource::Brain) || self.changes(Resource::Template(RoleName::DEFAULT));
        if self.desired.settings.probe_enforcement && changes_confinement {
            self.add_enforcement_probe();
        }

        let replaces_brain = self.changes(Resource::Brain) && self.observed.object(Resource::Brain).is_some();
        let old_brain = if replaces_brain { OldBrain::MayGoFirst } else { OldBrain::Stays };
        let brain_ready = Step::new(Action::Wait, Resource::Brain, names::BRAIN, Operation::WaitForBrain(old_brain))
            .with_id(StepId::BrainReady)
            .with_reason("until one pod is ready")
            .after(brain_can_start)
            .after([StepId::Change(Resource::Brain), StepId::Enforcement]);
        self.steps.push(brain_ready);

        if self.desired.egress.is_some() {
            let parts = [Resource::Brain, Resource::EgressPolicy, Resource::DomainPolicy];
            let is_new = parts.into_iter().any(|part| self.changes(part));
            let confinement = if is_new { Confinement::New } else { Confinement::Unchanged };
            let probe =
                Step::new(Action::Probe, Resource::Brain, names::BRAIN, Operation::ProbeBrainEgress(confinement))
                    .with_id(StepId::BrainEgress)
                    .with_reason("whether it reaches the Kubernetes API and DNS")
                    .after([StepId::BrainReady]);
            self.steps.push(probe);
        }

        if self.desired.manifest(Resource::Rules).is_some() {
            let in_force = Step::new(Action::Wait, Resource::Rules, names::RULES_SECRET, Operation::WaitForRules)
                .with_id(StepId::RulesInForce)
                .with_reason("until the brain applies it")
                .after([StepId::BrainReady]);
            self.steps.push(in_force);
        }
    }

    /// This goes before the brain, so that no agent ever has hands that can reach the network.
    fn add_enforcement_probe(&mut self) {
        let probe = Step::on_pool(Action::Probe, RoleName::DEFAULT, Operation::ProbeEnforcement)
            .with_id(StepId::Enforcement)
            .with_reason("whether network policies are enforced")
            .after([StepId::PoolReady(RoleName::DEFAULT)]);
        self.steps.push(probe);
        if let Some(brain) = self.step(Resource::Brain) {
            brain.after.push(StepId::Enforcement);
        }
    }

    /// The unmarked namespace is what makes the blueprint's other resources ours, so it is marked last. The claims are
    /// labelled just before, when the new brain has replaced the one that makes them without labels.
    fn finish_adoption(&mut self) {
        let label_claims = Step::new(Action::Update, Resource::Claims, "(the blueprint's)", Operation::LabelClaims)
            .with_reason(ADOPTION)
            .after([StepId::PoolReady(RoleName::DEFAULT), StepId::BrainReady]);
        self.steps.push(label_claims);
        if let Some(namespace) = self.step(Resource::Namespace) {
            namespace.after.push(StepId::Change(Resource::Claims));
        }
    }

    /// No schedule is made, or given a new image, until that image is known to have a `bh` that can run it.
    fn add_runner_probe(&mut self) {
        if self.desired.runner.is_none() || !self.steps.iter().any(|step| step.resource.is_cron_job()) {
            return;
        }
        for step in self.steps.iter_mut().filter(|step| step.resource.is_cron_job()) {
            step.after.push(StepId::RunnerImage);
        }
        let probe = Step::new(Action::Probe, Resource::Brain, names::BRAIN, Operation::ProbeRunnerImage)
            .with_id(StepId::RunnerImage)
            .with_reason("whether its image has the whole bh, which runs need")
            .after([StepId::BrainReady, StepId::RulesInForce]);
        self.steps.push(probe);
    }

    /// This goes last, so that its failure leaves nothing half done.
    fn add_version_probe(&mut self) {
        let is_published = self.desired.image.built_tag.is_none();
        if is_published && self.changes(Resource::Brain) {
            let probe = Step::new(Action::Probe, Resource::Brain, names::BRAIN, Operation::ProbeBrainVersion)
                .with_id(StepId::BrainVersion)
                .with_reason("whether its image works with this bh")
                .after(self.steps.iter().map(|step| step.id));
            self.steps.push(probe);
        }
    }
}
