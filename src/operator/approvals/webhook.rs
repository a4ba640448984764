//! Tells `APPROVAL_WEBHOOK` of a call that waits. No answer can come back this way.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::{ExponentialBuilder, Retryable};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use crate::shared::audit::AuditRecord;
use crate::shared::ids::SessionId;
use crate::shared::role::RoleName;

const TIMEOUT: Duration = Duration::from_secs(10);

/// It holds nothing that the model has written, which a chat would show as the team's own words.
#[derive(Serialize)]
struct Announcement<'a> {
    /// Chat services show this field.
    text: String,
    id: &'a str,
    namespace: &'a str,
    session: &'a SessionId,
    role: RoleName,
    tool: &'a str,
    rule: &'a str,
}

pub async fn announce(url: &SecretString, namespace: &str, call: &AuditRecord) -> Result<()> {
    let AuditRecord { call: id, session, tool, rule, .. } = call;
    let text = format!(
        "A call of {tool} in {namespace} waits for approval (rule {rule}). `bh approvals list` shows it, and \
         `bh approvals allow {id}` or `bh approvals deny {id}` answers."
    );
    let body = serde_json::to_vec(&Announcement { text, id, namespace, session, role: call.role(), tool, rule })?;
    let client = Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).build()?;
    let send = || async {
        let request = client.post(url.expose_secret()).header(CONTENT_TYPE, "application/json").body(body.clone());
        // The URL is the webhook's secret.
        let status = request.send().await.map_err(reqwest::Error::without_url)?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    };
    send.retry(ExponentialBuilder::new()).await.context("the webhook was not told")
}
