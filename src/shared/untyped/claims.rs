//! SandboxClaims: what one looks like, when it is usable, and how a session's are released.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::shared::kube::{Kube, Select};
use crate::shared::names;
use crate::shared::untyped::{Object, kinds};

/// Reasons after which waiting is pointless.
const FINAL: &[&str] = &[
    "InvalidMetadata",
    "EnvVarsInjectionRejected",
    "VolumeClaimTemplatesError",
    "ClaimExpired",
    "SandboxExpired",
    "InvalidConfiguration",
    "PodFailed",
    "PodSucceeded",
    "TemplateNotFound",
    "WarmPoolNotFound",
];

pub fn manifest(namespace: &str, name: &str, session: &str, seconds: u64) -> Value {
    let mut labels = names::labels(namespace);
    labels[names::SESSION_LABEL] = session.into();
    let expiry = Timestamp::now() + SignedDuration::from_secs(seconds as i64);
    json!({
        "apiVersion": kinds::CLAIM.api_version,
        "kind": kinds::CLAIM.name,
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {
            "warmPoolRef": {"name": names::POOL},
            "lifecycle": {"shutdownTime": format!("{expiry:.0}"), "shutdownPolicy": "Delete"},
        },
    })
}

pub fn state(claim: &Value) -> String {
    let ready = claim.condition("Ready");
    if ready.is_null() {
        "the controller has not seen the claim yet".into()
    } else {
        format!("{}: {}", ready.text("/reason"), ready.text("/message"))
    }
}

/// The pod's name and address once the claim is ready, an error when it never will be, and otherwise `None`.
pub fn settled(claim: &Value) -> Option<Result<(String, IpAddr)>> {
    if FINAL.contains(&claim.condition("Ready").text("/reason")) {
        return Some(Err(anyhow!("sandbox {} cannot be used ({})", claim.name(), state(claim))));
    }
    let address = claim.text("/status/sandbox/podIPs/0").parse().ok().filter(|_| claim.is_ready())?;
    Some(Ok((claim.text("/status/sandbox/name").to_owned(), address)))
}

/// Deletes a session's claims and returns their names once a list shows none.
pub async fn release_session(kube: &Kube, namespace: &str, session: &str) -> Result<Vec<String>> {
    let (selector, mut released) = (names::session_selector(session), Vec::new());
    for _ in 0..5 {
        let claims = kube.list(kinds::CLAIM, namespace, Select::Labels(&selector)).await?;
        if claims.is_empty() {
            return Ok(released);
        }
        try_join_all(
            claims.iter().map(|claim| kube.delete_and_confirm(kinds::CLAIM, claim, std::time::Duration::from_secs(10))),
        )
        .await?;
        released.extend(claims.iter().map(|claim| claim.name().to_owned()));
    }
    Err(anyhow!("session {session} keeps making claims"))
}
