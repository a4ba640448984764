//! Asks any registry for an image's digest, without Docker.
//!
//! The `oci-client` crate would send the login to any token service, even over plain HTTP. It also knows no identity
//! tokens, and reports a token service that is down as a refusal.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::{Host, Url, form_urlencoded};

use super::login::Login;
use super::reference::{DOCKER_HUB, Reference};
use crate::operator::ui::Failure;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
                              application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.docker.distribution.manifest.list.v2+json, \
                              application/vnd.docker.distribution.manifest.v2+json";
const DIGEST_HEADER: &str = "docker-content-digest";
const DOCKER_HUB_API: &str = "registry-1.docker.io";

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The image is there, with this digest.
    Found(String),
    Missing,
    /// Some registries also answer this for a repository that does not exist yet.
    Denied,
}

#[derive(Debug, thiserror::Error)]
enum RegistryError {
    #[error("the login was not sent, because {origin} is neither HTTPS nor on this machine")]
    LoginInClear { origin: String },
    #[error("the challenge names no realm")]
    NoRealm,
    #[error("it names no digest")]
    NoDigest,
    #[error("it answered {0}")]
    Status(StatusCode),
    /// serde's own message could quote the token.
    #[error("its token service gave an answer that bh cannot read")]
    UnreadableToken,
    #[error(transparent)]
    Url(#[from] url::ParseError),
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
}

/// Looks for `image`, anonymously if there is no `login`. `timeout` limits each request.
pub async fn lookup(image: &str, login: Option<&Login>, timeout: Duration) -> Result<Lookup> {
    let reference = Reference::parse(image);
    let outcome = lookup_with(&reference, login, || Client::builder().timeout(timeout)).await;
    tracing::debug!(answer = ?outcome.as_ref().ok(), signed_in = login.is_some(), "registry: look for {image}");
    outcome.with_context(|| Failure::undetermined(format!("cannot ask {} for {image}", reference.registry())))
}

async fn lookup_with(
    reference: &Reference<'_>,
    login: Option<&Login>,
    new_client: impl Fn() -> ClientBuilder,
) -> Result<Lookup, RegistryError> {
    let url = manifest_url(reference)?;
    let route = Route::to(&url);
    let client = route.client(new_client(), login)?;
    let head = || client.head(url.clone()).header(ACCEPT, MANIFEST_TYPES);

    let anonymous = head().send().await?;
    let response = match (TokenService::named_in(&anonymous)?, login) {
        (Some(service), _) => {
            let service_route = Route::to(&service.realm);
            let client =
                if service_route == route { client.clone() } else { service_route.client(new_client(), login)? };
            match service.pull_token(&client, &reference.path(), login).await? {
                Some(token) => head().bearer_auth(token.expose_secret()).send().await?,
                None => anonymous,
            }
        }
        (None, Some(login)) if anonymous.status() == StatusCode::UNAUTHORIZED => {
            with_password(head(), login).send().await?
        }
        (None, _) => anonymous,
    };
    interpret(&response)
}

/// As in Docker, only a registry on this machine speaks plain HTTP.
fn manifest_url(reference: &Reference) -> Result<Url, url::ParseError> {
    let host = if reference.registry() == DOCKER_HUB { DOCKER_HUB_API } else { reference.registry() };
    let version = reference.digest.or(reference.tag).unwrap_or("latest");
    let location = format!("{host}/v2/{}/manifests/{version}", reference.path());
    let plain = Url::parse(&format!("http://{location}"))?;
    match Route::to(&plain) {
        Route::ThisMachine => Ok(plain),
        Route::Network => Url::parse(&format!("https://{location}")),
    }
}

fn interpret(response: &Response) -> Result<Lookup, RegistryError> {
    match response.status() {
        StatusCode::OK => {
            let digest = header_text(response, DIGEST_HEADER).ok_or(RegistryError::NoDigest)?;
            Ok(Lookup::Found(digest.to_owned()))
        }
        StatusCode::NOT_FOUND => Ok(Lookup::Missing),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(Lookup::Denied),
        status => Err(RegistryError::Status(status)),
    }
}

fn header_text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn with_password(request: RequestBuilder, login: &Login) -> RequestBuilder {
    request.basic_auth(&login.user, Some(login.password.expose_secret()))
}

/// The way that a request takes, which decides whether it needs TLS to carry a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    /// It goes straight to a loopback address, and never through a proxy.
    ThisMachine,
    Network,
}

impl Route {
    fn to(url: &Url) -> Self {
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        if is_loopback { Self::ThisMachine } else { Self::Network }
    }

    /// Checks that a client for this route can send a login to `url` without showing it to the network.
    fn check_private(self, url: &Url) -> Result<(), RegistryError> {
        if url.scheme() == "https" || (self == Self::ThisMachine && Self::to(url) == Self::ThisMachine) {
            return Ok(());
        }
        Err(RegistryError::LoginInClear { origin: url.origin().ascii_serialization() })
    }

    fn client(self, mut builder: ClientBuilder, login: Option<&Login>) -> reqwest::Result<Client> {
        if self == Self::ThisMachine {
            builder = builder.no_proxy();
        }
        if login.is_some() {
            // A redirect to another host drops the Authorization header, but repeats a body with an identity token.
            builder = builder.redirect(Policy::custom(move |attempt| match self.check_private(attempt.url()) {
                Ok(()) => Policy::default().redirect(attempt),
                Err(error) => attempt.error(error),
            }));
        }
        builder.build()
    }
}

/// Where a registry sends its clients for a bearer token.
struct TokenService {
    realm: Url,
    service: String,
}

/// Registries differ in which of the two names they use.
#[derive(Deserialize)]
struct TokenAnswer {
    token: Option<String>,
    access_token: Option<String>,
}

impl TokenService {
    /// Reads a challenge of the form `Bearer realm="URL",service="NAME"`, if the response has one.
    fn named_in(response: &Response) -> Result<Option<Self>, RegistryError> {
        let challenge = header_text(response, WWW_AUTHENTICATE.as_str()).unwrap_or_default();
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(None);
        }
        let realm = challenge_parameter(challenge, "realm").ok_or(RegistryError::NoRealm)?;
        let service = challenge_parameter(challenge, "service").unwrap_or_default();
        Ok(Some(Self { realm: Url::parse(realm)?, service: service.to_owned() }))
    }

    /// A token to pull from `repository`, or `None` if the service refuses to give one.
    async fn pull_token(
        &self,
        client: &Client,
        repository: &str,
        login: Option<&Login>,
    ) -> Result<Option<SecretString>, RegistryError> {
        if login.is_some() {
            Route::to(&self.realm).check_private(&self.realm)?;
        }
        let response = self.request(client, repository, login).send().await?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        let json = response.error_for_status()?.bytes().await?;
        let answer: TokenAnswer = serde_json::from_slice(&json).map_err(|_| RegistryError::UnreadableToken)?;
        Ok(answer.token.or(answer.access_token).map(SecretString::from))
    }

    /// An identity token goes in an OAuth form, and a password in the header of a plain GET.
    fn request(&self, client: &Client, repository: &str, login: Option<&Login>) -> RequestBuilder {
        let scope = format!("repository:{repository}:pull");
        let fields = [("service", &self.service), ("scope", &scope)];
        let mut url_with_fields = self.realm.clone();
        url_with_fields.query_pairs_mut().extend_pairs(fields);
        match login {
            None => client.get(url_with_fields),
            Some(login) if !login.is_token() => with_password(client.get(url_with_fields), login),
            Some(login) => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(fields)
                    .append_pair("grant_type", "refresh_token")
                    .append_pair("client_id", "bh")
                    .append_pair("refresh_token", login.password.expose_secret())
                    .finish();
                client.post(self.realm.clone()).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
        }
    }
}

fn challenge_parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, after_quote) = challenge.split_once(&format!("{name}=\""))?;
    after_quote.split('"').next()
}

#[cfg(test)]
mod tests;
