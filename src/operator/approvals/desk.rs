//! Reads the waiting calls from the brain, and answers them through the Kubernetes API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::operator::target::exec::Container;
use crate::operator::target::{Target, brain_pod, caller};
use crate::operator::ui::Failure;
use crate::shared::approval::{Answer, ApprovalList, ApprovalRequest};
use crate::shared::digest::sha256;
use crate::shared::kube::{Kube, KubeError, Object};
use crate::shared::names;

/// Each waiting call may show 64 KiB of its body and 256 KiB of its input.
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_CONFLICTS: usize = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// The brain's clock decides when a call stops waiting, and this machine's may be ahead.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    Denied,
}

#[derive(Clone)]
pub struct Desk {
    kube: Kube,
    namespace: String,
    wait_timeout: Duration,
}

impl Desk {
    pub fn of(target: &Target) -> Result<Self> {
        let namespace = target.namespace().to_owned();
        Ok(Self { kube: target.kube()?.clone(), namespace, wait_timeout: target.settings.wait_timeout })
    }

    pub async fn waiting(&self) -> Result<Vec<ApprovalRequest>> {
        let waiting = self.list(&self.brain().await?).await?.waiting;
        // An answer names only the digest, which must therefore be that of what the person sees.
        for request in &waiting {
            ensure!(
                request.digest == request.digest_of_call(),
                "the brain's account of call {} is altered",
                request.id
            );
        }
        Ok(waiting)
    }

    pub async fn whole_body(&self, request: &ApprovalRequest) -> Result<Vec<u8>> {
        let encoded: String = self.ask(&self.brain().await?, &["bh", "pod", "approval-body", &request.digest]).await?;
        let body = BASE64_STANDARD.decode(encoded)?;
        ensure!(sha256(&body) == request.body_sha256, "the brain's copy of the body is altered");
        Ok(body)
    }

    /// Returns the approver's name, once the call is seen to have taken the answer.
    pub async fn answer(&self, request: &ApprovalRequest, verdict: Verdict) -> Result<String> {
        let unnamed = Failure::undetermined("an answer needs a name, and the cluster does not say who you are");
        let approver = caller::confirmed_name(&self.kube).await.context(unnamed)?;
        let answer = Answer {
            digest: request.digest.clone(),
            is_allowed: verdict == Verdict::Allowed,
            approver: approver.clone(),
            expires: request.expires,
        };
        let brain = self.post(&answer).await?;
        self.wait_until_taken(&brain, request).await?;
        Ok(approver)
    }

    /// The write depends on the pod's version, so of two answers to one call only the first is stored.
    async fn post(&self, answer: &Answer) -> Result<Pod> {
        let mut conflicts = 0;
        loop {
            let brain = self.brain().await?;
            let answers = with_answer(brain.annotation(names::ANSWERS_ANNOTATION), answer, Timestamp::now())?;
            let annotations = json!({names::ANSWERS_ANNOTATION: answers});
            let version = &brain.metadata.resource_version;
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
            match self.kube.namespaced::<Pod>(&self.namespace).merge(&brain.metadata, patch).await {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                posted => return posted.map_err(explain_refusal),
            }
        }
    }

    async fn wait_until_taken(&self, brain: &Pod, request: &ApprovalRequest) -> Result<()> {
        let id = &request.id;
        let unseen = || Failure::undetermined(format!("call {id} was not seen to take the answer")).hint("bh audit");
        let deadline = Instant::now() + self.wait_timeout;
        while Instant::now() < deadline {
            let list = self.list(brain).await.with_context(unseen)?;
            if list.answered.contains(&request.digest) {
                return Ok(());
            }
            // The call may have taken the answer between the brain's two looks.
            let has_gone = !list.waiting.iter().any(|waiting| waiting.digest == request.digest);
            if has_gone && !self.list(brain).await.with_context(unseen)?.answered.contains(&request.digest) {
                bail!(anyhow::anyhow!("it has stopped waiting").context(unseen()));
            }
            sleep(POLL_INTERVAL).await;
        }
        bail!(unseen())
    }

    async fn list(&self, brain: &Pod) -> Result<ApprovalList> {
        self.ask(brain, &["bh", "pod", "approvals"]).await
    }

    async fn ask<T: DeserializeOwned>(&self, brain: &Pod, command: &[&str]) -> Result<T> {
        let container = Container::new(&self.kube, brain, names::BRAIN);
        let unasked =
            Failure::undetermined("ask the brain about the calls that wait").hint("if its bh is old, bh setup");
        let answer = container.output_up_to(MAX_ANSWER_BYTES, command, self.kube.timeout()).await.context(unasked)?;
        serde_json::from_str(&answer).context("read the brain's answer")
    }

    async fn brain(&self) -> Result<Pod> {
        brain_pod::find(&self.kube, &self.namespace).await
    }
}

/// The annotation's new value, which leaves out the answers that no call can wait for any more.
fn with_answer(annotation: Option<&str>, answer: &Answer, now: Timestamp) -> Result<String> {
    // The brain takes nothing from an annotation that is damaged, so that can be replaced.
    let mut answers: Vec<Answer> = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    match answers.iter().find(|earlier| earlier.digest == answer.digest) {
        Some(earlier) if earlier != answer => {
            bail!(Failure::failed(format!("{} has answered first", earlier.approver)))
        }
        Some(_) => {}
        None => {
            answers.retain(|earlier| now.duration_since(earlier.expires) < CLOCK_MARGIN);
            answers.push(answer.clone());
        }
    }
    Ok(serde_json::to_string(&answers)?)
}

fn explain_refusal(error: KubeError) -> anyhow::Error {
    if !error.has_status(StatusCode::FORBIDDEN) {
        return error.into();
    }
    let failure = Failure::failed("you may not approve").hint("ask somebody who may patch the brain's pod");
    anyhow::Error::new(error).context(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_answer_to_a_call_stands_and_old_answers_go() {
        let now = Timestamp::now();
        let answer = |digest: &str, is_allowed| Answer {
            digest: digest.into(),
            is_allowed,
            approver: "on-call".into(),
            expires: now,
        };
        let first = with_answer(Some("damaged"), &answer("a", false), now).unwrap();
        let overruled = with_answer(Some(&first), &answer("a", true), now).unwrap_err();
        assert_eq!(overruled.to_string(), "on-call has answered first");
        assert_eq!(with_answer(Some(&first), &answer("a", false), now).unwrap(), first);

        let digests_at = |time| {
            let answers = with_answer(Some(&first), &answer("b", true), time).unwrap();
            serde_json::from_str::<Vec<Answer>>(&answers)
                .unwrap()
                .into_iter()
                .map(|kept| kept.digest)
                .collect::<String>()
        };
        assert_eq!(digests_at(now), "ab");
        assert_eq!(digests_at(now + CLOCK_MARGIN), "b");
    }
}
