//! Asks the brain's `bh` about its pod.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::reconnect::other_protocol;
use crate::operator::ui::Failure;
use crate::shared::kube::Kube;
use crate::shared::link::protocol::VERSION;
use crate::shared::names;

/// What the brain's `bh` says of its pod, if it speaks our protocol.
pub async fn facts(kube: &Kube, brain: &Value) -> Result<Value> {
    let answer = kube.output(brain, names::BRAIN, &["bh", "pod", "facts"], Duration::from_secs(60)).await;
    let facts: Value = answer
        .and_then(|answer| Ok(serde_json::from_str(&answer)?))
        .context(Failure::undetermined("ask the brain's bh for its version"))?;
    if facts["protocol"] != VERSION {
        bail!(other_protocol(facts["version"].as_str().unwrap_or_default(), &facts["protocol"]));
    }
    Ok(facts)
}
