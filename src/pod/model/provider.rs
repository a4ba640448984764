//! Where an agent's model is, and which credential goes with it.

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Request};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use url::Url;

use super::login::Login;
use crate::pod::egress::{Credentials, RESERVED_IN_URLS};
use crate::pod::pod_identity::RoleKeys;
use crate::shared::agents::{ModelRules, ModelServer};
use crate::shared::config::Destination;
use crate::shared::env::env_var;
use crate::shared::model_api::Api;
use crate::shared::names::{ANTHROPIC_HOST, HELPER_KEY_VARIABLE};

/// The part of Claude Code's settings that names the install's model.
const MODEL_SETTINGS: &str = "/etc/claude-code/managed-settings.d/model.json";
/// No other header of the agent's is passed on, since one could choose another account, project or price.
const PASSED_HEADERS: [&str; 8] = [
    "accept",
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "x-amzn-bedrock-accept",
    "x-amzn-bedrock-guardrailidentifier",
    "x-amzn-bedrock-guardrailversion",
    "x-amzn-bedrock-trace",
];

/// The model of the built-in agent, as the brain's pod is given it.
pub struct InstallModel {
    pub id: String,
    /// The brain's environment.
    pub variable: fn(&str) -> Option<String>,
}

pub struct Provider {
    pub model: String,
    server: ModelServer,
    service: Service,
}

enum Service {
    Anthropic(Login),
    Bedrock {
        region: String,
        access: BedrockAccess,
    },
    /// The agent has a server of its own, whose credential is one of the rules'.
    Own,
}

enum BedrockAccess {
    Key(Login),
    Role(RoleKeys),
}

impl InstallModel {
    pub fn in_pod() -> Result<Self> {
        #[derive(Deserialize)]
        struct Settings {
            model: String,
        }
        let json = std::fs::read(MODEL_SETTINGS).with_context(|| format!("read {MODEL_SETTINGS}"))?;
        let settings: Settings = serde_json::from_slice(&json).with_context(|| format!("parse {MODEL_SETTINGS}"))?;
        Ok(Self { id: settings.model, variable: env_var })
    }
}

impl Provider {
    /// The install's address comes from the same environment as its key, so no change of the rules can part the two.
    pub fn new(rules: &ModelRules, install: &InstallModel) -> Result<Self> {
        let model = rules.id.as_ref().unwrap_or(&install.id).clone();
        let variable = install.variable;
        if let Some(server) = rules.server.clone() {
            return Ok(Self { model, server, service: Service::Own });
        }
        if let Some(key) = variable("ANTHROPIC_API_KEY").or_else(|| variable(HELPER_KEY_VARIABLE)) {
            let url = variable("ANTHROPIC_BASE_URL").unwrap_or_else(|| format!("https://{ANTHROPIC_HOST}"));
            return Ok(Self { model, server: server_at(&url)?, service: Service::Anthropic(Login::anthropic(&key)?) });
        }
        let region = variable("AWS_REGION").context("the brain has no model key and no AWS_REGION")?;
        let url = variable("ANTHROPIC_BEDROCK_BASE_URL").unwrap_or_else(|| bedrock_url(&region));
        let access = match variable("AWS_BEARER_TOKEN_BEDROCK") {
            Some(key) => BedrockAccess::Key(Login::bearer(&key)?),
            None => BedrockAccess::Role(RoleKeys::new(variable)),
        };
        Ok(Self { model, server: server_at(&url)?, service: Service::Bedrock { region, access } })
    }

    pub fn destination(&self) -> &Destination {
        &self.server.destination
    }

    /// This is `None` for any other provider.
    pub fn bedrock_region(&self) -> Option<&str> {
        match &self.service {
            Service::Bedrock { region, .. } => Some(region),
            Service::Anthropic(_) | Service::Own => None,
        }
    }

    /// The proxy translates no API into another.
    pub(super) fn has(&self, api: Api) -> bool {
        match self.service {
            Service::Anthropic(_) => api == Api::Messages,
            Service::Bedrock { .. } => api != Api::Messages,
            Service::Own => !api.is_bedrocks(),
        }
    }

    pub(super) fn apis(&self) -> impl Iterator<Item = Api> {
        Api::ALL.into_iter().filter(|api| self.has(*api))
    }

    /// The request as the provider gets it, but for the credential.
    pub(super) fn request(&self, api: Api, agents_headers: &HeaderMap, body: Bytes) -> Result<Request<Bytes>> {
        let path = api.path(&utf8_percent_encode(&self.model, RESERVED_IN_URLS).to_string());
        let path = match self.service {
            // The server's own path has the version.
            Service::Own => format!("/{}", api.end_of_path()),
            Service::Bedrock { .. } if !api.is_bedrocks() => format!("/openai{path}"),
            Service::Bedrock { .. } | Service::Anthropic(_) => path,
        };
        let url = format!("{}{}{path}", self.destination().origin(), self.server.path);
        let mut request =
            Request::post(url).header(CONTENT_TYPE, "application/json").header(ACCEPT_ENCODING, "identity");
        for (name, value) in agents_headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str())) {
            request = request.header(name, value);
        }
        Ok(request.body(body)?)
    }

    pub async fn login(&self, credentials: &Credentials) -> Result<Login> {
        Ok(match &self.service {
            Service::Anthropic(login) | Service::Bedrock { access: BedrockAccess::Key(login), .. } => login.clone(),
            Service::Bedrock { region, access: BedrockAccess::Role(keys) } => {
                Login::of_role(region, keys.current().await.context("get the keys of the brain's role")?)
            }
            Service::Own => Login::named(self.destination().credential.as_deref(), credentials),
        })
    }
}

/// The operator has named this address for the brain itself, and a VPC endpoint is private.
fn server_at(url: &str) -> Result<ModelServer> {
    let url: Url = url.parse().context("read the address of the install's model")?;
    let host = url.host_str().context("the address of the install's model has no host")?;
    let destination = Destination {
        tls: url.scheme() == "https",
        host: host.trim_matches(['[', ']']).to_owned(),
        port: url.port_or_known_default().context("the address of the install's model has no port")?,
        private: true,
        ..Destination::default()
    };
    Ok(ModelServer { destination, path: url.path().trim_end_matches('/').to_owned() })
}

fn bedrock_url(region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://bedrock-runtime.{region}.{domain}")
}
