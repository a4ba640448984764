//! Reaches the bucket of the settings, with the credentials that the AWS SDK finds.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{ClientOptions, CredentialProvider, RetryConfig};
use tokio::sync::Mutex;

use super::bucket::Bucket;
use crate::operator::aws;
use crate::operator::settings::StoreSettings;
use crate::operator::ui::Failure;

const MAX_RETRIES: usize = 6;
/// Keys that name no expiry may still be replaced in their file.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug)]
struct SdkCredentials {
    provider: SharedCredentialsProvider,
    timeout: Duration,
    cached: Mutex<Option<Cached>>,
}

#[derive(Debug)]
struct Cached {
    credential: Arc<AwsCredential>,
    renew_at: SystemTime,
}

pub async fn connect(settings: &StoreSettings) -> Result<Bucket> {
    let StoreSettings { address, region, timeout, .. } = settings;
    let config = aws::sdk_config(region, settings.profile.as_deref(), *timeout).await?;
    let provider = config.credentials_provider().context("there are no AWS credentials")?;
    let endpoint = settings.endpoint_url().or_else(|| config.endpoint_url().map(str::to_owned));

    // A download may take any time, as long as it moves. Each request of an upload has that time in all.
    let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(*timeout).with_allow_http(true);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(&address.bucket)
        .with_region(region)
        .with_credentials(Arc::new(SdkCredentials { provider, timeout: *timeout, cached: Mutex::default() }))
        .with_client_options(client)
        .with_retry(RetryConfig { max_retries: MAX_RETRIES, retry_timeout: *timeout, ..RetryConfig::default() })
        // Not every server has the call that deletes many objects at once.
        .with_disable_bulk_delete(true);
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
    }
    let objects = builder.build().with_context(|| Failure::usage(format!("use the store {address}")))?;
    Ok(Bucket::new(objects, &address.prefix, address.to_string()))
}

impl SdkCredentials {
    async fn ask(&self) -> Result<Cached> {
        let keys = tokio::time::timeout(self.timeout, self.provider.provide_credentials()).await??;
        let renew_at = aws::renewal_time(SystemTime::now(), &keys, ASK_AGAIN_AFTER);
        let credential = AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        };
        Ok(Cached { credential: Arc::new(credential), renew_at })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for SdkCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        if let Some(fresh) = cached.as_ref().filter(|cached| SystemTime::now() < cached.renew_at) {
            return Ok(fresh.credential.clone());
        }
        let asked = self.ask().await.context("get AWS credentials");
        let asked = asked.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        Ok(cached.insert(asked).credential.clone())
    }
}
