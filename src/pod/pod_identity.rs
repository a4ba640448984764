//! Asks EKS Pod Identity for the brain's credentials, as the AWS SDK would.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_credential_types::Credentials as AwsKeys;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::AUTHORIZATION;
use reqwest::{Client, redirect};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::egress::Redactor;
use crate::shared::env::env_var;
use crate::shared::names;
use crate::shared::readings::{CredentialsTrial, IdentityAnswer};
use crate::shared::text::{causes, shorten};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE_CHARS: usize = 300;
const OVERRIDING_VARIABLES: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];
/// Keys are renewed when they have this long left.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// The keys of the brain's role, which are fetched again before they expire.
pub struct RoleKeys {
    variable: fn(&str) -> Option<String>,
    current: Mutex<Option<Grant>>,
}

#[derive(Clone)]
pub struct Grant {
    pub keys: AwsKeys,
    /// It finds the secret parts of the keys.
    pub redactor: Redactor,
    expiry: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GrantJson {
    access_key_id: String,
    secret_access_key: String,
    token: Option<String>,
    expiration: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
#[error("Pod Identity answered {status}: {message}")]
struct Refused {
    status: u16,
    message: String,
}

impl RoleKeys {
    /// `variable` reads the pod's environment.
    pub fn new(variable: fn(&str) -> Option<String>) -> Self {
        Self { variable, current: Mutex::default() }
    }

    pub async fn current(&self) -> Result<Grant> {
        let mut current = self.current.lock().await;
        if let Some(grant) = current.as_ref().filter(|grant| grant.is_fresh()) {
            return Ok(grant.clone());
        }
        Ok(current.insert(ask_as_configured(self.variable).await?).clone())
    }
}

impl Grant {
    fn is_fresh(&self) -> bool {
        self.expiry.is_some_and(|expiry| Timestamp::now() + RENEWAL_MARGIN < expiry)
    }
}

pub async fn try_credentials() -> CredentialsTrial {
    let answer = answer_of(ask_as_configured(env_var).await);
    let overriding = OVERRIDING_VARIABLES.into_iter().filter(|name| env_var(name).is_some());
    CredentialsTrial { answer, overriding_variables: overriding.map(String::from).collect() }
}

fn answer_of(asked: Result<Grant>) -> IdentityAnswer {
    let Err(error) = asked else { return IdentityAnswer::Granted };
    match error.downcast() {
        Ok(Refused { status, message }) => IdentityAnswer::Refused { status, message },
        Err(error) => IdentityAnswer::Failed(causes(error.as_ref())),
    }
}

async fn ask_as_configured(variable: fn(&str) -> Option<String>) -> Result<Grant> {
    let required = |name| variable(name).with_context(|| format!("{name} is not set"));
    let url = required(names::POD_IDENTITY_URI)?;
    let token_file = required(names::POD_IDENTITY_TOKEN_FILE)?;
    let token = fs::read_to_string(&token_file).with_context(|| format!("read {token_file}"))?;
    ask(&url, token.trim()).await
}

async fn ask(url: &str, token: &str) -> Result<Grant> {
    let mut client = Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
    if url.starts_with("http:") {
        // A slim base image has no certificates, and a client that looked for them would not be built.
        client = client.tls_certs_only([]);
    }
    let response = client.build()?.get(url).header(AUTHORIZATION, token).send().await?;
    let status = response.status();
    let body = response.text().await?;
    if !status.is_success() {
        let message = shorten(body.replace(token, "[the token]").trim(), MAX_MESSAGE_CHARS);
        bail!(Refused { status: status.as_u16(), message });
    }
    // serde's error could quote a key.
    let grant: GrantJson = serde_json::from_str(&body).ok().context("its answer holds no credentials")?;
    let redactor = Redactor::new([grant.secret_access_key.as_str()].into_iter().chain(grant.token.as_deref()));
    let keys = AwsKeys::new(grant.access_key_id, grant.secret_access_key, grant.token, None, "Pod Identity");
    Ok(Grant { keys, redactor, expiry: grant.expiration })
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::get;
    use http::StatusCode;
    use tokio::net::TcpListener;

    use super::*;

    async fn answered_with(status: StatusCode, body: &'static str) -> IdentityAnswer {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().route("/", get((status, body)))).into_future());
        answer_of(ask(&url, "jwt").await)
    }

    #[tokio::test]
    async fn only_an_answer_with_keys_is_a_grant() {
        let keys = r#"{"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c"}"#;
        assert_eq!(answered_with(StatusCode::OK, keys).await, IdentityAnswer::Granted);
        let without_keys = IdentityAnswer::Failed("its answer holds no credentials".into());
        assert_eq!(answered_with(StatusCode::OK, r#""a secret""#).await, without_keys);
    }

    #[tokio::test]
    async fn a_refusal_keeps_its_reason_and_not_the_token() {
        let refused = IdentityAnswer::Refused { status: 400, message: "[the token] is not trusted".into() };
        assert_eq!(answered_with(StatusCode::BAD_REQUEST, "jwt is not trusted\n").await, refused);
    }
}
