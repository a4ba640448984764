//! The clients of the AWS services, with the credentials, the deadline and the retries that they share.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::primitives::DateTime;
use jiff::Timestamp;

use super::call::{self, LogSdkRetries};
use super::error::AwsError;
use crate::operator::settings::AwsSettings;

const MAX_ATTEMPTS: u32 = 8;
const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(4);

pub type Tags = BTreeMap<String, String>;

/// Who makes the calls.
#[derive(Clone, Debug)]
pub struct Identity {
    pub account: String,
    pub arn: String,
}

impl Identity {
    pub fn partition(&self) -> &str {
        self.arn.split(':').nth(1).unwrap_or("aws")
    }
}

#[derive(Clone)]
pub struct Aws {
    pub(super) config: SdkConfig,
    pub(super) timeout: Duration,
    pub(super) bedrock: aws_sdk_bedrock::Client,
    pub(super) ecr: aws_sdk_ecr::Client,
    pub(super) eks: aws_sdk_eks::Client,
    pub(super) iam: aws_sdk_iam::Client,
    sts: aws_sdk_sts::Client,
}

/// Makes the client of one of the SDK's crates, which have the same builders but no trait in common.
macro_rules! client {
    ($sdk:ident, $config:expr) => {
        $sdk::Client::from_conf($sdk::config::Builder::from($config).interceptor(LogSdkRetries).build())
    };
}

impl Aws {
    /// `timeout` limits each call, retries included.
    pub async fn new(settings: &AwsSettings, timeout: Duration) -> Result<Self, AwsError> {
        Ok(Self::with_config(sdk_config(&settings.region, settings.profile.as_deref(), timeout).await?, timeout))
    }

    /// The clients of another region, with the same credentials.
    pub fn in_region(&self, region: &str) -> Self {
        let config = self.config.to_builder().region(Region::new(region.to_owned())).build();
        Self::with_config(config, self.timeout)
    }

    fn with_config(config: SdkConfig, timeout: Duration) -> Self {
        Self {
            bedrock: client!(aws_sdk_bedrock, &config),
            ecr: client!(aws_sdk_ecr, &config),
            eks: client!(aws_sdk_eks, &config),
            iam: client!(aws_sdk_iam, &config),
            sts: client!(aws_sdk_sts, &config),
            config,
            timeout,
        }
    }

    pub async fn identity(&self) -> Result<Identity, AwsError> {
        let answer = call::read("read the AWS identity", self.sts.get_caller_identity().send()).await?;
        Ok(Identity { account: answer.account.unwrap_or_default(), arn: answer.arn.unwrap_or_default() })
    }
}

pub async fn sdk_config(region: &str, profile: Option<&str>, timeout: Duration) -> Result<SdkConfig, AwsError> {
    let region = Region::new(region.to_owned());
    let retries = RetryConfig::standard()
        .with_max_attempts(MAX_ATTEMPTS)
        .with_initial_backoff(MIN_BACKOFF)
        .with_max_backoff(MAX_BACKOFF);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(region.clone())
        // Naming the default keeps an empty AWS_PROFILE from selecting a profile called "".
        .profile_name(profile.unwrap_or("default"))
        .retry_config(retries)
        .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
    if let Some(profile) = profile {
        // The default chain would pass over a mistyped profile, and act on whichever account it found next.
        loader = loader.credentials_provider(profile_credentials(profile, region, timeout).await?);
    }
    Ok(loader.load().await)
}

/// Tries the profile once, alone. Of several calls at once, only the first would be told what is wrong with it.
async fn profile_credentials(
    profile: &str,
    region: Region,
    timeout: Duration,
) -> Result<ProfileFileCredentialsProvider, AwsError> {
    let config = ProviderConfig::without_region().with_region(Some(region));
    let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile).build();
    let outcome = tokio::time::timeout(timeout, provider.provide_credentials()).await;
    let source = match outcome {
        Ok(Ok(_)) => return Ok(provider),
        Ok(Err(error)) => error.into(),
        Err(_) => "no answer".into(),
    };
    Err(AwsError::Profile { profile: profile.to_owned(), source })
}

/// The SDK puts the epoch in the place of a required time that an answer lacks.
pub(super) fn timestamp(time: DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok().filter(|time| *time != Timestamp::UNIX_EPOCH)
}
