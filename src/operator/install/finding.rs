//! The state of each resource of an install, as a pure function of what was observed and what is desired.

use k8s_openapi::api::apps::v1::Deployment;
use serde::Serialize;

use super::desired::Desired;
use super::observe::{AwsResources, Observed};
use super::ownership::{Owner, Ownership};
use super::resource::Resource;
use super::{drift, rules};
use crate::operator::reading::Reading;
use crate::operator::runs::RunId;
use crate::operator::settings::Settings;
use crate::shared::kube::Object;
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::text::{count, join};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "detail", rename_all = "lowercase")]
pub enum State {
    Present,
    Absent,
    /// It is ours, and not as `setup` would leave it.
    Drifted(String),
    /// It is not ours to change or delete.
    Foreign(String),
    Undetermined(String),
}

impl State {
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Present | Self::Drifted(_))
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign(_))
    }

    pub fn is_undetermined(&self) -> bool {
        matches!(self, Self::Undetermined(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Absent => "absent",
            Self::Drifted(_) => "drifted",
            Self::Foreign(_) => "foreign",
            Self::Undetermined(_) => "undetermined",
        }
    }

    pub fn detail(&self) -> &str {
        match self {
            Self::Present | Self::Absent => "",
            Self::Drifted(detail) | Self::Foreign(detail) | Self::Undetermined(detail) => detail,
        }
    }

    fn of<T>(reading: &Reading<T>, judge: impl FnOnce(&T) -> Ownership) -> Self {
        match reading {
            Reading::Present(found) => judge(found).into(),
            Reading::Absent => Self::Absent,
            Reading::Undetermined(why) => Self::Undetermined(why.clone()),
        }
    }
}

impl From<Ownership> for State {
    fn from(ownership: Ownership) -> Self {
        match ownership {
            Ownership::Ours => Self::Present,
            Ownership::Adoptable => Self::Drifted(ADOPTION.into()),
            Ownership::Foreign(why) => Self::Foreign(why),
            Ownership::Undetermined(why) => Self::Undetermined(why),
        }
    }
}

const UNNEEDED: &str = "no longer needed";
pub(super) const ADOPTION: &str = "made from the blueprint by hand, and not yet marked as this install's";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub resource: Resource,
    pub name: String,
    #[serde(flatten)]
    pub state: State,
}

impl Finding {
    pub fn new(resource: Resource, name: impl Into<String>, state: State) -> Self {
        Self { resource, name: name.into(), state }
    }

    pub fn title(&self) -> String {
        self.resource.title(&self.name)
    }
}

/// Says whose each resource is. The only drift that this reports is an adoption that is still to come.
pub(super) fn classify_ownership(settings: &Settings, observed: &Observed) -> Vec<Finding> {
    let owner = observed.owner(settings);
    let mut findings = Vec::new();
    for resource in observed.resources(settings) {
        let Some(id) = resource.object(&settings.namespace) else { continue };
        let state = State::of(observed.reading(resource), |object| owner.object(resource, object));
        findings.push(Finding::new(resource, id.name, state));
    }
    if let Some(aws) = &observed.aws {
        findings.extend(aws_findings(aws, &owner, &settings.namespace));
    }
    findings.extend(claims_finding(observed, &owner));
    findings.extend(runs_finding(observed, &owner));
    findings.extend(probes_finding(observed, &owner));
    findings.sort_by_key(|finding| finding.resource);
    findings
}

fn aws_findings(aws: &AwsResources, owner: &Owner, namespace: &str) -> Vec<Finding> {
    let role = State::of(&aws.role.reading, |role| owner.role(role));
    let association = State::of(&aws.association, |found| owner.association(found, &aws.role.reading));
    let mut findings = vec![
        Finding::new(Resource::IamRole, &aws.role.name, role),
        Finding::new(Resource::Association, format!("{namespace}/{}", names::BRAIN), association),
    ];
    if let Some(repository) = &aws.repository {
        let state = State::of(&repository.reading, |found| owner.tagged(&found.tags));
        findings.push(Finding::new(Resource::Repository, &repository.name, state));
    }
    findings
}

/// The roles and repositories that earlier setups made under other names, as far as they may still exist.
pub fn find_others(settings: &Settings, observed: &Observed) -> Vec<Finding> {
    let Some(aws) = &observed.aws else { return Vec::new() };
    let owner = observed.owner(settings);
    let mut findings = Vec::new();
    for repository in &aws.other_repositories {
        let state = State::of(&repository.reading, |found| owner.tagged(&found.tags));
        findings.push(Finding::new(Resource::Repository, &repository.name, state));
    }
    for role in &aws.other_roles {
        findings.push(Finding::new(Resource::IamRole, &role.name, State::of(&role.reading, |found| owner.role(found))));
    }
    findings.retain(|finding| finding.state != State::Absent);
    findings
}

fn claims_finding(observed: &Observed, owner: &Owner) -> Option<Finding> {
    let ours = observed.claims.items().iter().filter(|claim| owner.claim(claim).is_ours());
    collection_finding(Resource::Claims, observed.claims.failure(), ours.count(), "live claim")
}

/// A Job can get a pod at any moment, so an install that has the runs' identity has this finding even without one.
fn runs_finding(observed: &Observed, owner: &Owner) -> Option<Finding> {
    let live_pods = observed.live_run_pods().filter(|pod| owner.labelled(*pod).is_ours()).count();
    let has_identity =
        observed.object(Resource::RunnerAccount).is_some_and(|account| owner.labelled(account).is_ours());
    let mut claims = observed.claims.items().iter().filter(|claim| owner.claim(claim).is_ours());
    let has_sandbox = claims.any(|claim| RunId::of_claim(claim).is_some());
    let name = format!("({})", count(live_pods, "live pod"));
    (has_identity || has_sandbox || live_pods > 0).then(|| Finding::new(Resource::Runs, name, State::Present))
}

fn probes_finding(observed: &Observed, owner: &Owner) -> Option<Finding> {
    let pods = observed.pods.items().iter().filter(|pod| owner.owns_probe(*pod));
    let namespaces = observed.probe_namespaces.items().iter().filter(|namespace| owner.owns_probe(*namespace));
    let failure = observed.pods.failure().or(observed.probe_namespaces.failure());
    collection_finding(Resource::Probes, failure, pods.count() + namespaces.count(), "object")
}

/// A collection has one finding, or none when nothing in it is ours.
fn collection_finding(resource: Resource, failure: Option<&str>, ours: usize, noun: &str) -> Option<Finding> {
    match failure {
        Some(why) => Some(Finding::new(resource, "(unread)", State::Undetermined(why.into()))),
        None if ours == 0 => None,
        None => Some(Finding::new(resource, format!("({})", count(ours, noun)), State::Present)),
    }
}

/// Says whose each resource of the desired install is, and how it has drifted.
pub fn detect_drift(desired: &Desired, observed: &Observed) -> Vec<Finding> {
    let mut findings = Vec::new();
    for mut finding in classify_ownership(desired.settings, observed) {
        let is_unwanted = finding.resource.is_optional() && desired.manifest(finding.resource).is_none();
        match finding.state {
            // An optional object that this install does not want is no concern of it, unless it made that object.
            State::Absent | State::Foreign(_) if is_unwanted => continue,
            State::Absent if finding.resource == Resource::Rules => {
                finding.state = State::Drifted(rules::absence(desired))
            }
            State::Present => finding.state = judge(finding.resource, desired, observed),
            _ => {}
        }
        findings.push(finding);
    }
    if let Some(tag) = &desired.image.built_tag {
        findings.push(Finding::new(Resource::Image, tag, State::of(&desired.image.pinned, |_| Ownership::Ours)));
    }
    findings.sort_by_key(|finding| finding.resource);
    findings
}

/// The state of a resource that is present and ours.
fn judge(resource: Resource, desired: &Desired, observed: &Observed) -> State {
    if let Some(configured) = configured_name(resource, observed) {
        return State::Drifted(format!("the settings name {configured}, to which setup would switch"));
    }
    if let Some(why) = missing_evidence(resource, desired, observed) {
        return State::Undetermined(why.into());
    }
    if let Some(why) = missing_preview(resource, observed) {
        return State::Undetermined(format!("it differs from its manifest, which admission may have caused: {why}"));
    }
    let drift = match resource {
        Resource::Repository | Resource::Image | Resource::Claims | Resource::Runs | Resource::Probes => None,
        Resource::IamRole => role_drift(desired, observed),
        Resource::Association => observed.association().and_then(|live| drift::association(live, observed.role())),
        Resource::Template(role) if desired.settings.hands_of(role).is_none() => Some(retirement(role, observed)),
        Resource::Pool(role) => {
            object_drift(resource, desired, observed).or_else(|| warm_pod_drift(role, desired, observed))
        }
        Resource::Brain => object_drift(resource, desired, observed).or_else(|| brain_pod_drift(desired, observed)),
        Resource::Rules => rules::drift(desired, observed).or_else(|| object_drift(resource, desired, observed)),
        _ => object_drift(resource, desired, observed),
    };
    drift.map_or(State::Present, State::Drifted)
}

/// The name that the settings give to a resource, if the install has it under another.
fn configured_name(resource: Resource, observed: &Observed) -> Option<&str> {
    match resource {
        Resource::IamRole => observed.aws.as_ref()?.role.instead_of.as_deref(),
        Resource::Repository => observed.repository()?.instead_of.as_deref(),
        _ => None,
    }
}

/// The failure of another read, without which this resource cannot be judged.
fn missing_evidence<'a>(resource: Resource, desired: &'a Desired, observed: &'a Observed) -> Option<&'a str> {
    let token = observed.reading(Resource::Token).failure();
    let pods = observed.pods.failure();
    let hands_nodes = desired.nodes.runtime_class.failure().or(desired.nodes.limit_ranges.failure());
    let brain_nodes = desired.nodes.only_auto_mode_has_identity.failure();
    let preset_image = |role| desired.settings.preset_in(role).and(desired.image.pinned.failure());
    match resource {
        Resource::Template(role) if desired.settings.hands_of(role).is_none() => observed.claims.failure(),
        Resource::Template(role) => token.or(hands_nodes).or(preset_image(role)),
        Resource::Rules => token.or(observed.live_rules.failure()),
        Resource::Pool(role) => {
            token.or(observed.warm_sandboxes.failure()).or(pods).or(hands_nodes).or(preset_image(role))
        }
        Resource::Brain => token.or(desired.image.pinned.failure()).or(pods).or(brain_nodes),
        Resource::Runner | Resource::Schedule(_) => desired.image.pinned.failure().or(brain_nodes),
        Resource::Association => observed.aws.as_ref()?.role.reading.failure(),
        // Without the cluster's ARN, the trust policy would seem to differ.
        Resource::IamRole if desired.cluster_arn.is_empty() => observed.reading(Resource::Namespace).failure(),
        Resource::IamRole if desired.profiles.is_none() && role_drift(desired, observed).is_none() => {
            Some("its policy cannot be judged without the inference profile")
        }
        _ => None,
    }
}

/// The failure of a dry run, which takes the right to write.
fn missing_preview(resource: Resource, observed: &Observed) -> Option<&str> {
    let of_object = |resource| observed.previews.get(&resource)?.failure();
    match resource {
        Resource::Pool(role) => {
            let of_sample = observed.warm_samples.get(&role).and_then(Reading::failure);
            of_object(resource).or(of_object(Resource::Template(role))).or(of_sample)
        }
        _ => of_object(resource),
    }
}

fn role_drift(desired: &Desired, observed: &Observed) -> Option<String> {
    let drift = drift::role(desired, observed.role()?);
    if drift.is_empty() { None } else { Some(join(drift.iter().map(ToString::to_string))) }
}

fn object_drift(resource: Resource, desired: &Desired, observed: &Observed) -> Option<String> {
    let live = observed.object(resource)?;
    match desired.manifest(resource) {
        Some(manifest) => drift::object(&manifest, live, observed.preview(resource)),
        None => Some(UNNEEDED.into()),
    }
}

/// The template of a role that has gone owns the network policy of that role's last sandboxes.
fn retirement(role: RoleName, observed: &Observed) -> String {
    let claims = join(observed.claims_of(role).map(Object::name));
    if claims.is_empty() { UNNEEDED.into() } else { format!("its role has gone, but it still confines {claims}") }
}

fn warm_pod_drift(role: RoleName, desired: &Desired, observed: &Observed) -> Option<String> {
    let sample = observed.warm_samples.get(&role).and_then(Reading::present);
    if !drift::stale(&desired.template(role)?, sample, &observed.warm_sandboxes_of(role)).is_empty() {
        return Some("a warm pod is from an older template".into());
    }
    observed.pods.items().iter().find_map(|pod| Some(drift::warm_pod_fault(pod, role)?.describe(pod)))
}

fn brain_pod_drift(desired: &Desired, observed: &Observed) -> Option<String> {
    if let Some(reason) = observed.typed::<Deployment>(Resource::Brain).as_ref().and_then(drift::refusal_of_pod) {
        return Some(format!("its pod was refused: {reason}"));
    }
    observed.pods.items().iter().find_map(|pod| Some(drift::brain_pod_fault(pod, desired)?.describe(pod)))
}
