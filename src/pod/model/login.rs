//! What the brain adds to a model call to show that it may make it.

use std::time::SystemTime;

use anyhow::{Context, Result};
use aws_credential_types::Credentials as AwsKeys;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Request};

use crate::pod::egress::{Credentials, Redactor};
use crate::pod::pod_identity::Grant;

#[derive(Clone)]
pub struct Login {
    proof: Proof,
    /// It finds the secret in an answer.
    pub redactor: Redactor,
}

#[derive(Clone)]
enum Proof {
    None,
    Header { name: HeaderName, value: HeaderValue },
    Signature { region: String, keys: AwsKeys },
}

impl Login {
    pub fn anthropic(key: &str) -> Result<Self> {
        Self::header(HeaderName::from_static("x-api-key"), key)
    }

    pub fn bearer(key: &str) -> Result<Self> {
        Self::header(AUTHORIZATION, &format!("Bearer {key}"))
    }

    pub fn of_role(region: &str, grant: Grant) -> Self {
        Self { proof: Proof::Signature { region: region.to_owned(), keys: grant.keys }, redactor: grant.redactor }
    }

    /// The credential of that name among the rules'. A server that has no name for one needs none.
    pub fn named(name: Option<&str>, credentials: &Credentials) -> Self {
        let proof = match name.and_then(|name| credentials.get(name)) {
            Some(credential) => Proof::Header { name: credential.header.clone(), value: credential.value.clone() },
            None => Proof::None,
        };
        Self { proof, redactor: credentials.redactor().clone() }
    }

    /// A signature covers the request as it is now.
    pub fn add_to(&self, request: &mut Request<Bytes>) -> Result<()> {
        match &self.proof {
            Proof::None => {}
            Proof::Header { name, value } => drop(request.headers_mut().insert(name, value.clone())),
            Proof::Signature { region, keys } => add_signature(request, region, keys.clone())?,
        }
        Ok(())
    }

    fn header(name: HeaderName, text: &str) -> Result<Self> {
        let mut value: HeaderValue = text.parse().context("the model's key cannot be sent in a header")?;
        value.set_sensitive(true);
        Ok(Self { proof: Proof::Header { name, value }, redactor: Redactor::new([text]) })
    }
}

fn add_signature(request: &mut Request<Bytes>, region: &str, keys: AwsKeys) -> Result<()> {
    let identity = keys.into();
    let parameters = SigningParams::builder().identity(&identity).region(region).name("bedrock");
    let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
    let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body());
    let signable = SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body)?;
    let (signature, _) = sign(signable, &parameters.into())?.into_parts();
    signature.apply_to_request_http1x(request);
    Ok(())
}
