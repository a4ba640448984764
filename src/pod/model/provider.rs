//! Where an agent's model is, and how the brain shows the provider that it may call it.

use std::time::SystemTime;

use anyhow::{Context, Result};
use aws_credential_types::Credentials as AwsKeys;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::pod::egress::{Credentials, Redactor};
use crate::pod::pod_identity::RoleKeys;
use crate::pod::sandbox::Variables;
use crate::shared::agents::{ModelRules, ModelServer, PLACEHOLDER_KEY};
use crate::shared::config::Destination;
use crate::shared::env::env_var;
use crate::shared::model_api::Api;
use crate::shared::names::{ANTHROPIC_HOST, HELPER_KEY_VARIABLE};

/// The part of Claude Code's settings that names the install's model.
const MODEL_SETTINGS: &str = "/etc/claude-code/managed-settings.d/model.json";
const ANTHROPIC_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// No other header of the agent's is passed on, since one could choose another account or project.
const PASSED_HEADERS: [HeaderName; 4] =
    [ACCEPT, USER_AGENT, HeaderName::from_static("anthropic-version"), HeaderName::from_static("anthropic-beta")];
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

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
    Anthropic(Key),
    BedrockWithKey {
        region: String,
        key: Key,
    },
    BedrockWithRole {
        region: String,
        keys: RoleKeys,
    },
    /// The agent has a server of its own, whose credential is one of the rules'.
    Own,
}

struct Key {
    header: HeaderName,
    value: HeaderValue,
    redactor: Redactor,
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
            return Ok(Self {
                model,
                server: server_at(&url)?,
                service: Service::Anthropic(Key::new(ANTHROPIC_KEY, &key)?),
            });
        }
        let region = variable("AWS_REGION").context("the brain has no model key and no AWS_REGION")?;
        let url = variable("ANTHROPIC_BEDROCK_BASE_URL").unwrap_or_else(|| bedrock_url(&region));
        let service = match variable("AWS_BEARER_TOKEN_BEDROCK") {
            Some(key) => Service::BedrockWithKey { region, key: Key::new(AUTHORIZATION, &format!("Bearer {key}"))? },
            None => Service::BedrockWithRole { region, keys: RoleKeys::new(variable) },
        };
        Ok(Self { model, server: server_at(&url)?, service })
    }

    pub fn destination(&self) -> &Destination {
        &self.server.destination
    }

    pub fn is_bedrock(&self) -> bool {
        self.region().is_some()
    }

    /// The APIs that the provider has. The proxy translates none into another.
    pub(super) fn apis(&self) -> impl Iterator<Item = Api> {
        Api::ALL.into_iter().filter(|api| match self.service {
            Service::Anthropic(_) => *api == Api::Messages,
            Service::BedrockWithKey { .. } | Service::BedrockWithRole { .. } => *api != Api::Messages,
            Service::Own => !api.is_bedrocks(),
        })
    }

    /// What leads the SDKs of those APIs to the proxy at `origin`.
    pub fn variables(&self, origin: &str) -> Variables {
        let versioned = format!("{origin}/v1");
        let mut pairs = vec![("BH_MODEL", self.model.as_str())];
        if self.apis().any(|api| api == Api::Messages) {
            pairs.extend([("ANTHROPIC_BASE_URL", origin), ("ANTHROPIC_API_KEY", PLACEHOLDER_KEY)]);
        }
        if self.apis().any(|api| api == Api::Responses) {
            pairs.extend([("OPENAI_BASE_URL", versioned.as_str()), ("OPENAI_API_KEY", PLACEHOLDER_KEY)]);
        }
        if let Some(region) = self.region() {
            pairs.extend([
                ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", origin),
                ("ANTHROPIC_BEDROCK_BASE_URL", origin),
                ("AWS_REGION", region),
                ("AWS_DEFAULT_REGION", region),
                // botocore sends no bearer token without TLS, so the placeholder is a pair of keys.
                ("AWS_ACCESS_KEY_ID", PLACEHOLDER_KEY),
                ("AWS_SECRET_ACCESS_KEY", PLACEHOLDER_KEY),
            ]);
        }
        pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// The request as the provider gets it, but for the credential.
    pub(super) fn request(&self, api: Api, agents_headers: &HeaderMap, body: Bytes) -> Result<Request<Bytes>> {
        let own_path = match self.service {
            Service::Own => format!("/{}", api.end_of_path()),
            _ if self.is_bedrock() && !api.is_bedrocks() => format!("/openai{}", api.path("")),
            _ => api.path(&utf8_percent_encode(&self.model, ESCAPED_IN_PATH).to_string()),
        };
        let url = format!("{}{}{own_path}", self.destination().origin(), self.server.path);
        let mut request =
            Request::post(url).header(CONTENT_TYPE, "application/json").header(ACCEPT_ENCODING, "identity");
        for (name, value) in agents_headers.iter().filter(|(name, _)| PASSED_HEADERS.contains(name)) {
            request = request.header(name, value);
        }
        Ok(request.body(body)?)
    }

    /// Adds the credential, and returns what finds it in an answer.
    pub(super) async fn authorize(&self, request: &mut Request<Bytes>, credentials: &Credentials) -> Result<Redactor> {
        match &self.service {
            Service::Anthropic(key) | Service::BedrockWithKey { key, .. } => {
                request.headers_mut().insert(&key.header, key.value.clone());
                Ok(key.redactor.clone())
            }
            Service::BedrockWithRole { region, keys } => {
                let current = keys.current().await?;
                add_signature(request, region, current.keys)?;
                Ok(current.redactor)
            }
            Service::Own => {
                if let Some(credential) = self.destination().credential.as_ref().and_then(|name| credentials.get(name))
                {
                    request.headers_mut().insert(&credential.header, credential.value.clone());
                }
                Ok(credentials.redactor().clone())
            }
        }
    }

    /// A call with no messages, which costs nothing, as the agent could send it if it got out of its sandbox.
    pub(super) fn request_with_placeholder(&self, api: Api) -> Result<Request<Bytes>> {
        let body = if api.is_bedrocks() { json!({}) } else { json!({"model": self.model}) };
        let mut request = self.request(api, &HeaderMap::new(), body.to_string().into())?;
        let key = match api {
            Api::Messages => Key::new(ANTHROPIC_KEY, PLACEHOLDER_KEY)?,
            _ => Key::new(AUTHORIZATION, &format!("Bearer {PLACEHOLDER_KEY}"))?,
        };
        request.headers_mut().insert(key.header, key.value);
        Ok(request)
    }

    fn region(&self) -> Option<&str> {
        match &self.service {
            Service::BedrockWithKey { region, .. } | Service::BedrockWithRole { region, .. } => Some(region),
            Service::Anthropic(_) | Service::Own => None,
        }
    }
}

impl Key {
    fn new(header: HeaderName, text: &str) -> Result<Self> {
        let mut value: HeaderValue = text.parse().context("the model's key cannot be sent in a header")?;
        value.set_sensitive(true);
        Ok(Self { header, value, redactor: Redactor::new([text]) })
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

fn add_signature(request: &mut Request<Bytes>, region: &str, keys: AwsKeys) -> Result<()> {
    let identity = keys.into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name("bedrock");
    let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
    let signed_headers = [(CONTENT_TYPE.as_str(), "application/json")].into_iter();
    let body = SignableBody::Bytes(request.body());
    let signable = SignableRequest::new(request.method().as_str(), request.uri().to_string(), signed_headers, body)?;
    let (signature, _) = sign(signable, &parameters.into())?.into_parts();
    signature.apply_to_request_http1x(request);
    Ok(())
}
