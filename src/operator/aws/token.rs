//! The bearer token for an EKS cluster: a presigned GetCallerIdentity URL, which the cluster redeems.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use base64::prelude::*;
use futures::FutureExt;
use tokio::sync::Mutex;

use super::Aws;
use crate::operator::target::connect::TokenSource;

/// A token is good for 15 minutes, or until its credentials expire.
const RENEW_AFTER: Duration = Duration::from_secs(10 * 60);
const MARGIN: Duration = Duration::from_secs(60);

/// The cluster accepts only a real STS host, so an endpoint override does not apply here.
async fn presign(credentials: Credentials, region: &str, cluster: &str, now: SystemTime) -> Result<String> {
    let parameters = Params::builder().region(region).build()?;
    let endpoint = DefaultResolver::new().resolve_endpoint(&parameters).await.map_err(anyhow::Error::from_boxed)?;
    let url = format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", endpoint.url().trim_end_matches('/'));
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(60));
    let identity = credentials.into();
    let signing = aws_sigv4::sign::v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("sts")
        .time(now)
        .settings(settings)
        .build()?;
    let signable =
        SignableRequest::new("GET", &url, [("x-k8s-aws-id", cluster)].into_iter(), SignableBody::Bytes(&[]))?;
    let mut request = http::Request::get(&url).body(())?;
    sign(signable, &signing.into())?.into_parts().0.apply_to_request_http1x(&mut request);
    Ok(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string())))
}

fn renewal(now: SystemTime, credentials: &Credentials) -> SystemTime {
    credentials.expiry().map_or(now + RENEW_AFTER, |expiry| (expiry - MARGIN).min(now + RENEW_AFTER))
}

impl Aws {
    pub fn cluster_tokens(&self, cluster: &str) -> TokenSource {
        let shared = Arc::new((self.clone(), cluster.to_owned(), Mutex::new((String::new(), SystemTime::UNIX_EPOCH))));
        Arc::new(move || {
            let shared = shared.clone();
            async move {
                let (aws, cluster, cached) = &*shared;
                let (mut cached, now) = (cached.lock().await, SystemTime::now());
                if now >= cached.1 {
                    let provider = aws.config.credentials_provider().context("there are no AWS credentials")?;
                    let credentials = tokio::time::timeout(aws.timeout, provider.provide_credentials()).await??;
                    let (region, renew_at) =
                        (aws.config.region().context("there is no region")?, renewal(now, &credentials));
                    *cached = (presign(credentials, region.as_ref(), cluster, now).await?, renew_at);
                }
                Ok(cached.0.clone())
            }
            .boxed()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_token_names_its_partitions_sts_and_signs_the_cluster_header() {
        for (region, host) in
            [("us-west-2", "sts.us-west-2.amazonaws.com"), ("cn-north-1", "sts.cn-north-1.amazonaws.com.cn")]
        {
            let token = presign(Credentials::new("AKID", "dummy", None, None, "test"), region, "c", SystemTime::now())
                .await
                .unwrap();
            let url =
                String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap())
                    .unwrap();
            assert!(url.starts_with(&format!("https://{host}/?Action=GetCallerIdentity")), "{url}");
            assert!(
                url.contains("X-Amz-SignedHeaders=host%3Bx-k8s-aws-id") && url.contains("X-Amz-Expires=60"),
                "{url}"
            );
        }
    }

    #[test]
    fn a_token_is_renewed_before_it_or_its_credentials_expire() {
        let now = SystemTime::now();
        let expiring =
            |seconds| Credentials::new("AKID", "dummy", None, Some(now + Duration::from_secs(seconds)), "test");
        assert_eq!(renewal(now, &expiring(3600)), now + RENEW_AFTER);
        assert_eq!(renewal(now, &expiring(100)), now + Duration::from_secs(40));
    }
}
