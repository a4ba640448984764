//! Bedrock's inference profiles, through which the brain invokes its model.

use aws_sdk_bedrock::types::{InferenceProfileSummary, InferenceProfileType};

use super::call;
use super::client::Aws;
use super::error::AwsError;

/// A plain model ID is not a profile, and Bedrock may refuse it as unknown or as invalid.
const NOT_A_PROFILE: &[&str] = &["ResourceNotFoundException", "ValidationException"];

/// An inference profile.
#[derive(Clone, Debug)]
pub struct Profile {
    pub arn: String,
    /// The ARNs of the models that it routes to.
    pub models: Vec<String>,
    /// What Claude Code is told to invoke: an application profile's ARN, or a system profile's ID.
    pub invoked_as: String,
}

impl Aws {
    pub async fn profile(&self, id: &str) -> Result<Option<Profile>, AwsError> {
        let action = format!("read the inference profile {id}");
        let request = self.bedrock.get_inference_profile().inference_profile_identifier(id);
        let Some(profile) = call::find(&action, NOT_A_PROFILE, request.send()).await? else {
            return Ok(None);
        };
        let invoked_as = match profile.r#type {
            InferenceProfileType::Application => profile.inference_profile_arn.clone(),
            _ => profile.inference_profile_id,
        };
        let models = profile.models.into_iter().filter_map(|model| model.model_arn).collect();
        Ok(Some(Profile { arn: profile.inference_profile_arn, models, invoked_as }))
    }

    /// The IDs of the system and application profiles that route to a Claude model.
    pub async fn claude_profiles(&self) -> Result<Vec<String>, AwsError> {
        let mut ids = Vec::new();
        for kind in [InferenceProfileType::SystemDefined, InferenceProfileType::Application] {
            let pages = self.bedrock.list_inference_profiles().type_equals(kind).into_paginator();
            let profiles = call::read("list inference profiles", pages.items().send().try_collect()).await?;
            ids.extend(profiles.into_iter().filter(routes_to_claude).map(|profile| profile.inference_profile_id));
        }
        Ok(ids)
    }
}

fn routes_to_claude(profile: &InferenceProfileSummary) -> bool {
    profile.models.iter().filter_map(|model| model.model_arn()).any(|arn| arn.contains("anthropic.claude"))
}
