//! The bearer token for an EKS cluster: a presigned GetCallerIdentity URL, which the cluster redeems.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::SecretString;
use tokio::sync::Mutex;

use super::client::Aws;

/// A cluster takes a token for 15 minutes, or until the credentials that signed it expire.
const RENEW_AFTER: Duration = Duration::from_secs(10 * 60);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);
/// The cluster demands this parameter, but goes by its own 15 minutes.
const URL_EXPIRES_IN: Duration = Duration::from_secs(60);
const CLUSTER_HEADER: &str = "x-k8s-aws-id";

/// Signs tokens for one cluster, and renews them in time, since a run can outlast one. Clones share the token.
#[derive(Clone)]
pub struct ClusterTokens {
    aws: Aws,
    cluster: String,
    latest: Arc<Mutex<Option<Token>>>,
}

struct Token {
    secret: SecretString,
    renew_at: SystemTime,
}

impl Aws {
    pub fn cluster_tokens(&self, cluster: &str) -> ClusterTokens {
        ClusterTokens { aws: self.clone(), cluster: cluster.to_owned(), latest: Arc::default() }
    }
}

impl ClusterTokens {
    /// A token that is valid now.
    pub async fn current(&self) -> Result<SecretString> {
        // The lock is held while signing, so that requests that start together ask for credentials once.
        let mut latest = self.latest.lock().await;
        let now = SystemTime::now();
        match &*latest {
            Some(token) if now < token.renew_at => return Ok(token.secret.clone()),
            Some(_) => tracing::info!("aws: renewing the token for the cluster {}", self.cluster),
            None => tracing::debug!("aws: signing a token for the cluster {}", self.cluster),
        }
        let token = latest.insert(self.sign(now).await?);
        Ok(token.secret.clone())
    }

    async fn sign(&self, now: SystemTime) -> Result<Token> {
        let provider = self.aws.config.credentials_provider().context("there are no AWS credentials")?;
        let region = self.aws.config.region().context("there is no region")?;
        let credentials = tokio::time::timeout(self.aws.timeout, provider.provide_credentials()).await??;
        let renew_at = renewal_time(now, &credentials, RENEW_AFTER);
        let url = presigned_url(credentials, region.as_ref(), &self.cluster, now).await?;
        let secret = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
        Ok(Token { secret: secret.into(), renew_at })
    }
}

/// When to ask for credentials again: after `interval`, or shortly before these expire.
pub fn renewal_time(now: SystemTime, credentials: &Credentials, interval: Duration) -> SystemTime {
    let usual = now + interval;
    match credentials.expiry() {
        Some(expiry) => usual.min(expiry - RENEW_BEFORE_EXPIRY),
        None => usual,
    }
}

async fn presigned_url(credentials: Credentials, region: &str, cluster: &str, now: SystemTime) -> Result<String> {
    let url = format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", sts_endpoint(region).await?);
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(URL_EXPIRES_IN);
    let identity = credentials.into();
    let parameters =
        SigningParams::builder().identity(&identity).region(region).name("sts").time(now).settings(settings).build()?;

    let headers = [(CLUSTER_HEADER, cluster)];
    let signable = SignableRequest::new("GET", &url, headers.into_iter(), SignableBody::Bytes(&[]))?;
    let (instructions, _signature) = sign(signable, &parameters.into())?.into_parts();
    let mut request = http::Request::get(&url).body(())?;
    instructions.apply_to_request_http1x(&mut request);
    Ok(request.uri().to_string())
}

/// The cluster accepts only a real STS host, so an override of the endpoint does not apply here.
async fn sts_endpoint(region: &str) -> Result<String> {
    let parameters = Params::builder().region(region).build()?;
    let endpoint = DefaultResolver::new().resolve_endpoint(&parameters).await.map_err(anyhow::Error::from_boxed)?;
    Ok(endpoint.url().trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credentials(expiry: Option<SystemTime>) -> Credentials {
        Credentials::new("AKID", "dummy", None, expiry, "test")
    }

    #[tokio::test]
    async fn the_url_names_its_partitions_sts_and_signs_the_cluster_header() {
        for (region, domain) in [("us-west-2", "amazonaws.com"), ("cn-north-1", "amazonaws.com.cn")] {
            let url = presigned_url(credentials(None), region, "c", SystemTime::now()).await.unwrap();
            assert!(url.starts_with(&format!("https://sts.{region}.{domain}/?Action=GetCallerIdentity")), "{url}");
            assert!(url.contains("X-Amz-SignedHeaders=host%3Bx-k8s-aws-id"), "{url}");
            assert!(url.contains("X-Amz-Expires=60"), "{url}");
        }
    }

    #[test]
    fn a_token_is_renewed_before_it_or_its_credentials_expire() {
        let now = SystemTime::now();
        let after = |seconds| now + Duration::from_secs(seconds);
        assert_eq!(renewal_time(now, &credentials(None), RENEW_AFTER), after(600));
        assert_eq!(renewal_time(now, &credentials(Some(after(3600))), RENEW_AFTER), after(600));
        assert_eq!(renewal_time(now, &credentials(Some(after(100))), RENEW_AFTER), after(40));
    }
}
