//! Asks any registry for an image's digest, without Docker.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::{Client, StatusCode, header};
use serde_json::Value;

use super::reference::DOCKER_HUB;
use super::{Login, Reference};
use crate::operator::ui::Failure;
use crate::shared::text::causes;

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    Found(String),
    Missing,
    /// Some registries also answer this for a repository that does not exist yet.
    Denied,
}

fn is_this_machine(host: &str) -> bool {
    match url::Url::parse(&format!("http://{host}")).ok().as_ref().and_then(url::Url::host) {
        Some(url::Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}

async fn bearer_token(
    client: &Client,
    challenge: &str,
    repository: &str,
    login: Option<&Login>,
) -> Result<Option<String>> {
    let mut realm = url::Url::parse(parameter(challenge, "realm").context("the challenge names no realm")?)?;
    let scope = format!("repository:{repository}:pull");
    let fields = [("service", parameter(challenge, "service").unwrap_or_default()), ("scope", &scope)];
    let request = match login {
        Some(login) if login.is_token() => {
            let grant = [("grant_type", "refresh_token"), ("client_id", "bh"), ("refresh_token", &login.password)];
            let form =
                url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).extend_pairs(grant).finish();
            client.post(realm).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
        }
        _ => {
            realm.query_pairs_mut().extend_pairs(fields);
            login
                .into_iter()
                .fold(client.get(realm), |request, login| request.basic_auth(&login.user, Some(&login.password)))
        }
    };
    let response = request.send().await?;
    if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return Ok(None);
    }
    let answer: Value = serde_json::from_slice(&response.error_for_status()?.bytes().await?)?;
    Ok(answer["token"].as_str().or(answer["access_token"].as_str()).map(str::to_owned))
}

pub async fn lookup(image: &str, login: Option<&Login>, timeout: Duration) -> Result<Lookup> {
    let reference = Reference::parse(image);
    let (host, repository) = reference.locate();
    // As in Docker, only a registry on this machine may speak plain HTTP.
    let local = is_this_machine(host);
    let base = if local {
        format!("http://{host}")
    } else {
        format!("https://{}", if host == DOCKER_HUB { "registry-1.docker.io" } else { host })
    };
    let url = format!("{base}/v2/{repository}/manifests/{}", reference.digest.or(reference.tag).unwrap_or("latest"));
    let asked = async {
        let builder = Client::builder().timeout(timeout);
        let client = if local { builder.no_proxy() } else { builder }.build()?;
        let head = || client.head(&url).header(header::ACCEPT, MANIFESTS);
        let mut response = head().send().await?;
        let challenge = response
            .headers()
            .get(header::WWW_AUTHENTICATE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
            .to_owned();
        if challenge.to_lowercase().starts_with("bearer") {
            if let Some(token) = bearer_token(&client, &challenge, &repository, login).await? {
                response = head().bearer_auth(token).send().await?;
            }
        } else if let (Some(login), StatusCode::UNAUTHORIZED) = (login, response.status()) {
            response = head().basic_auth(&login.user, Some(&login.password)).send().await?;
        }
        match response.status() {
            StatusCode::OK => Ok(Lookup::Found(
                response.headers().get("docker-content-digest").context("it names no digest")?.to_str()?.into(),
            )),
            StatusCode::NOT_FOUND => Ok(Lookup::Missing),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(Lookup::Denied),
            status => Err(anyhow!("it answered {status}")),
        }
    };
    Ok(asked
        .await
        .map_err(|error| Failure::undetermined(format!("cannot ask {host} for {image}: {}", causes(error.as_ref()))))?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_password_goes_in_clear_only_to_this_machine() {
        assert!(["127.0.0.1:5000", "localhost", "k3d.localhost:5000"].into_iter().all(super::is_this_machine));
        assert!(!["127.example.com", "localhost.example.com", "10.0.0.1:5000"].into_iter().any(super::is_this_machine));
    }
}
