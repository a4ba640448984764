//! `bh status`: the state of each resource, the brain, the pool and the live claims.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::context::Context;
use crate::operator::install::finding::{Finding, State, detect_drift, find_others};
use crate::operator::install::inventory::Inventory;
use crate::operator::install::resource::Resource;
use crate::operator::target::{Target, brain_pod, pods};
use crate::operator::ui::{Failure, TargetSummary, table};
use crate::shared::kube::{HasConditions, Object, SandboxClaim, SandboxWarmPool};
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::text::duration;
use crate::shared::time::elapsed;

#[derive(Serialize)]
struct Report {
    target: TargetSummary,
    resources: Vec<Finding>,
    brain: Option<BrainStatus>,
    /// The pool of the default role.
    pool: Option<PoolStatus>,
    /// The pools of the other roles.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    roles: BTreeMap<RoleName, PoolStatus>,
    /// `None` when the claims could not be listed.
    claims: Option<Vec<ClaimStatus>>,
}

#[derive(Serialize)]
struct BrainStatus {
    pod: String,
    ready: bool,
    #[serde(skip)]
    waiting_for: String,
}

#[derive(Serialize)]
struct PoolStatus {
    ready: u32,
    size: u32,
}

#[derive(Serialize)]
struct ClaimStatus {
    name: String,
    session: Option<String>,
    role: Option<RoleName>,
    pod: Option<String>,
    state: String,
    age_seconds: Option<u64>,
    expires_in_seconds: Option<u64>,
}

pub(super) async fn run(context: &Context) -> Result<()> {
    let printer = &context.printer;
    let target = context.target().await?;
    let report = Report::new(&target, &Inventory::read_as_installed(&target).await?);
    printer.result(&report, || report.text());

    if report.has(State::is_undetermined) {
        bail!(Failure::undetermined("some resources could not be read").hint("bh doctor"));
    }
    let needs_setup = report.has(|state| matches!(state, State::Absent | State::Drifted(_)));
    if target.cluster_is_deleted() {
        let cluster = &target.eks()?.cluster_name;
        printer.warn(format!("there is no EKS cluster {cluster}; check CLUSTER_NAME and AWS_REGION"));
    } else if needs_setup && !report.has(State::is_foreign) {
        printer.note("next: bh setup");
    }
    Ok(())
}

impl Report {
    fn new(target: &Target, inventory: &Inventory) -> Self {
        let observed = &inventory.observed;
        let mut resources = detect_drift(&inventory.desired, observed);
        resources.extend(find_others(&target.settings, observed));
        resources.sort_by_key(|finding| finding.resource);
        // Claims that could be read get a table of their own.
        resources.retain(|finding| !(finding.resource == Resource::Claims && finding.state.is_ours()));
        let mut pools = BTreeMap::new();
        for finding in &resources {
            if let Resource::Pool(role) = finding.resource
                && let Some(pool) = observed.typed::<SandboxWarmPool>(finding.resource)
            {
                pools.insert(role, PoolStatus { ready: pool.ready_replicas(), size: pool.spec.replicas });
            }
        }
        let now = Timestamp::now();
        let claims = match observed.claims.failure() {
            Some(_) => None,
            None => Some(observed.claims.items().iter().map(|claim| ClaimStatus::new(claim, now)).collect()),
        };
        Self {
            target: target.describe(),
            resources,
            brain: BrainStatus::among(observed.pods.items()),
            pool: pools.remove(&RoleName::DEFAULT),
            roles: pools,
            claims,
        }
    }

    fn has(&self, test: impl Fn(&State) -> bool) -> bool {
        self.resources.iter().any(|finding| test(&finding.state))
    }

    fn has_deployment(&self) -> bool {
        self.resources.iter().any(|finding| finding.resource == Resource::Brain && finding.state.is_ours())
    }

    fn text(&self) -> String {
        let row = |finding: &Finding| [finding.state.name().into(), finding.title(), finding.state.detail().into()];
        let rows: Vec<[String; 3]> = self.resources.iter().map(row).collect();
        let mut text = table(&rows) + "\n";
        if let Some(brain) = &self.brain {
            let state = if brain.ready { "is ready".into() } else { format!("is not ready: {}", brain.waiting_for) };
            text += &format!("\nbrain: {} {state}", brain.pod);
        } else if self.has_deployment() && !self.has(State::is_undetermined) {
            text += "\nbrain: it has no pod";
        }
        if let Some(pool) = &self.pool {
            text += &format!("\npool: {} of {} warm", pool.ready, pool.size);
        }
        for (role, pool) in &self.roles {
            text += &format!("\npool of role {role}: {} of {} warm", pool.ready, pool.size);
        }
        if let Some(claims) = self.claims.as_ref().filter(|claims| !claims.is_empty()) {
            let mut rows = vec![["CLAIM", "STATE", "POD", "SESSION", "ROLE", "AGE", "EXPIRES IN"].map(String::from)];
            rows.extend(claims.iter().map(ClaimStatus::row));
            text += &format!("\n\n{}", table(&rows));
        }
        text.trim_end().to_owned()
    }
}

impl BrainStatus {
    fn among(all: &[Pod]) -> Option<Self> {
        let pod = brain_pod::best_of(all).filter(|pod| !pod.is_terminating())?;
        Some(Self { pod: pod.name().into(), ready: pods::is_ready(pod), waiting_for: pods::waiting_for(pod) })
    }
}

impl ClaimStatus {
    fn new(claim: &SandboxClaim, now: Timestamp) -> Self {
        let state = match claim.condition("Ready") {
            _ if claim.is_ready() => "ready",
            Some(condition) => &condition.reason,
            None => "new",
        };
        Self {
            name: claim.name().into(),
            session: claim.label(names::SESSION_LABEL).map(Into::into),
            role: claim.role(),
            pod: claim.sandbox_name().map(Into::into),
            state: state.into(),
            age_seconds: claim.created().map(|created| elapsed(created, now).as_secs()),
            expires_in_seconds: claim.expiry().map(|expiry| elapsed(now, expiry).as_secs()),
        }
    }

    fn row(&self) -> [String; 7] {
        let span = |seconds: Option<u64>| seconds.map(Duration::from_secs).map_or("never".into(), duration);
        [
            self.name.clone(),
            self.state.clone(),
            self.pod.clone().unwrap_or_default(),
            self.session.clone().unwrap_or_default(),
            self.role.map(String::from).unwrap_or_default(),
            span(self.age_seconds),
            span(self.expires_in_seconds),
        ]
    }
}
