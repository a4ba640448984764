//! The AWS calls that `bh` makes, returning plain data. ARNs and hosts come from answers, so any partition works.

mod bedrock;
mod call;
pub mod document;
mod ecr;
mod eks;
mod iam;
mod token;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
pub use bedrock::Profile;
pub use call::AwsError;
pub use ecr::Repository;
pub use eks::{Association, Cluster};
pub use iam::Role;

use crate::operator::settings::AwsSettings;
use crate::operator::ui::Failure;
use crate::shared::text::causes;
use aws_credential_types::provider::ProvideCredentials;

pub type Tags = BTreeMap<String, String>;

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
    config: SdkConfig,
    timeout: Duration,
    iam: aws_sdk_iam::Client,
    eks: aws_sdk_eks::Client,
    ecr: aws_sdk_ecr::Client,
}

impl Aws {
    pub async fn new(settings: &AwsSettings, timeout: Duration) -> Result<Self> {
        let region = Region::new(settings.region.clone());
        let retries = RetryConfig::standard()
            .with_max_attempts(8)
            .with_initial_backoff(Duration::from_millis(200))
            .with_max_backoff(Duration::from_secs(4));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(region.clone())
            // Naming it keeps an empty AWS_PROFILE from selecting a profile called "".
            .profile_name(settings.profile.as_deref().unwrap_or("default"))
            .retry_config(retries)
            .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
        if let Some(profile) = &settings.profile {
            // The default chain would pass over a mistyped profile and act on whichever account it found next.
            let config = ProviderConfig::without_region().with_region(Some(region));
            let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile).build();
            // Of several calls at once, only the first would be told what is wrong with the profile.
            let tried =
                tokio::time::timeout(timeout, provider.provide_credentials()).await.map_err(|_| "no answer".to_owned());
            if let Err(cause) = tried.and_then(|tried| tried.map_err(|error| causes(&error))) {
                bail!(
                    Failure::undetermined(format!("no AWS credentials from the profile {profile}: {cause}"))
                        .hint("check AWS_PROFILE, or sign in")
                );
            }
            loader = loader.credentials_provider(provider);
        }
        let config = loader.load().await;
        Ok(Self {
            iam: aws_sdk_iam::Client::new(&config),
            eks: aws_sdk_eks::Client::new(&config),
            ecr: aws_sdk_ecr::Client::new(&config),
            config,
            timeout,
        })
    }

    pub async fn identity(&self) -> Result<Identity> {
        let answer = call::read(
            "read the AWS identity",
            aws_sdk_sts::Client::new(&self.config).get_caller_identity().send().await,
        )?;
        Ok(Identity { account: answer.account.unwrap_or_default(), arn: answer.arn.unwrap_or_default() })
    }
}
