//! Asks the brain's `bh` about its pod.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;

use super::reconnect::other_protocol;
use crate::operator::target::exec::Container;
use crate::operator::ui::Failure;
use crate::shared::kube::Kube;
use crate::shared::link::protocol::VERSION;
use crate::shared::names;
use crate::shared::readings::{BrainFacts, BrainVersion};

const TIMEOUT: Duration = Duration::from_secs(60);

/// What the brain's `bh` says of its pod, if it speaks our protocol.
pub async fn facts(kube: &Kube, brain: &Pod) -> Result<BrainFacts> {
    let unanswered = || Failure::undetermined("ask the brain's bh for its version");
    let container = Container::new(kube, brain, names::BRAIN);
    let answer = container.output(&["bh", "pod", "facts"], TIMEOUT).await.with_context(unanswered)?;
    // The other facts may have another shape under another protocol, so the version is read first.
    let BrainVersion { protocol, version } = serde_json::from_str(&answer).with_context(unanswered)?;
    if protocol != VERSION {
        bail!(other_protocol(&version, protocol));
    }
    serde_json::from_str(&answer).with_context(unanswered)
}
