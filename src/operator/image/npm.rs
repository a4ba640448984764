//! The npm registry from which one scope's packages are downloaded.

use anyhow::Result;
use secrecy::SecretString;
use url::Url;

use super::download::Remote;
use super::npmrc::NpmConfig;
use crate::operator::settings::Endpoint;

/// npm itself uses this one unless it is told of another.
const PUBLIC_REGISTRY: &str = "https://registry.npmjs.org";
pub const UNNAMED_HINT: &str = "check the network, or set NPM_REGISTRY to an npm registry";

pub struct NpmRegistry {
    /// It can hold a password.
    url: Url,
    /// The value of the `Authorization` header.
    authorization: Option<SecretString>,
    /// The setting or the file that named it.
    origin: Option<String>,
}

impl NpmRegistry {
    /// The registry that the user has named, if any. `setting` is `NPM_REGISTRY`.
    pub fn named(setting: Option<&Endpoint>, scope: &str) -> Result<Option<Self>> {
        let Some(endpoint) = setting else { return Self::configured_in(&NpmConfig::of_this_user()?, scope) };
        Ok(Some(Self { url: endpoint.as_str().parse()?, authorization: None, origin: Some("NPM_REGISTRY".into()) }))
    }

    pub fn configured_in(npm: &NpmConfig, scope: &str) -> Result<Option<Self>> {
        let Some(registry) = npm.registry_for(scope)? else { return Ok(None) };
        let authorization = npm.authorization_for(&registry.url);
        Ok(Some(Self { url: registry.url, authorization, origin: Some(registry.origin) }))
    }

    pub fn public() -> Self {
        Self { url: PUBLIC_REGISTRY.parse().expect("the constant is a URL"), authorization: None, origin: None }
    }

    pub fn tarball(&self, scope: &str, name: &str, version: &str) -> Result<Remote> {
        let root = self.url.as_str().trim_end_matches('/');
        let hint = match &self.origin {
            Some(origin) => {
                format!("check the network, and your login to the registry that {origin} names; or set NPM_REGISTRY")
            }
            None => UNNAMED_HINT.into(),
        };
        let url = format!("{root}/{scope}/{name}/-/{name}-{version}.tgz").parse()?;
        Ok(Remote { url, authorization: self.authorization.clone(), hint })
    }
}
