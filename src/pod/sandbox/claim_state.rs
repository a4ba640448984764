//! What a SandboxClaim's status says about its sandbox.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::shared::kube::{HasConditions, SandboxClaim};
use crate::shared::tools::{Readiness, SandboxStatusReport};

const EXPIRED: &str = "ClaimExpired";
const SANDBOX_MISSING: &str = "SandboxMissing";
/// The controller's other reasons after which waiting is pointless.
const FINAL_REASONS: &[&str] = &[
    "InvalidMetadata",
    "EnvVarsInjectionRejected",
    "VolumeClaimTemplatesError",
    "SandboxExpired",
    "InvalidConfiguration",
    "PodFailed",
    "PodSucceeded",
    "TemplateNotFound",
    "WarmPoolNotFound",
];

/// The pod that serves a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimedPod {
    pub name: String,
    pub address: IpAddr,
}

#[derive(Debug, PartialEq)]
pub enum ClaimState {
    Pending,
    Ready(ClaimedPod),
    Expired,
    /// The claim will never be ready.
    Failed,
}

impl ClaimState {
    pub fn of(claim: &SandboxClaim) -> Self {
        match reason(claim) {
            Some(EXPIRED) => Self::Expired,
            Some(reason) if FINAL_REASONS.contains(&reason) => Self::Failed,
            _ => ready_pod(claim).map_or(Self::Pending, Self::Ready),
        }
    }
}

/// The controller's own words on the claim.
pub fn describe(claim: &SandboxClaim) -> String {
    match ready_condition(claim) {
        Some(condition) => format!("{}: {}", condition.reason, condition.message),
        None => "the controller has not seen the claim yet".into(),
    }
}

pub fn status_report(claim: &SandboxClaim) -> SandboxStatusReport {
    if claim.is_ready()
        && let Some(condition) = ready_condition(claim)
    {
        return SandboxStatusReport { status: Readiness::Ready, ready: true, message: condition.message.clone() };
    }
    let status = if reason(claim) == Some(SANDBOX_MISSING) { Readiness::NotFound } else { Readiness::NotReady };
    SandboxStatusReport { status, ready: false, message: describe(claim) }
}

fn ready_condition(claim: &SandboxClaim) -> Option<&Condition> {
    claim.condition("Ready")
}

fn reason(claim: &SandboxClaim) -> Option<&str> {
    Some(&ready_condition(claim)?.reason)
}

fn ready_pod(claim: &SandboxClaim) -> Option<ClaimedPod> {
    // Until the claim is ready, its address can be that of an earlier pod.
    if !claim.is_ready() {
        return None;
    }
    let address = claim.status.as_ref()?.sandbox.pod_ips.first()?.parse().ok()?;
    Some(ClaimedPod { name: claim.sandbox_name()?.to_owned(), address })
}
