use anyhow::Result;

use super::{Aws, call};

#[derive(Clone, Debug)]
pub struct Profile {
    pub arn: String,
    pub models: Vec<String>,
    /// What Claude Code is told to invoke: an application profile goes by its ARN.
    pub invoked_as: String,
}

impl Aws {
    /// A plain model ID is not a profile, and may be refused as invalid or as unknown.
    pub async fn profile(&self, id: &str) -> Result<Option<Profile>> {
        let answer = aws_sdk_bedrock::Client::new(&self.config)
            .get_inference_profile()
            .inference_profile_identifier(id)
            .send()
            .await;
        let found = call::find(
            &format!("read the inference profile {id}"),
            &["ResourceNotFoundException", "ValidationException"],
            answer,
        )?;
        Ok(found.map(|profile| Profile {
            invoked_as: if profile.r#type.as_str() == "APPLICATION" {
                profile.inference_profile_arn.clone()
            } else {
                profile.inference_profile_id
            },
            arn: profile.inference_profile_arn,
            models: profile.models.into_iter().filter_map(|model| model.model_arn).collect(),
        }))
    }

    /// The IDs of the system and application profiles that route to a Claude model.
    pub async fn claude_profiles(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for kind in ["SYSTEM_DEFINED", "APPLICATION"] {
            let request = aws_sdk_bedrock::Client::new(&self.config).list_inference_profiles().type_equals(kind.into());
            let profiles =
                call::read("list inference profiles", request.into_paginator().items().send().try_collect().await)?;
            let claude = profiles.into_iter().filter(|profile| {
                profile.models.iter().any(|model| model.model_arn().is_some_and(|arn| arn.contains("anthropic.claude")))
            });
            ids.extend(claude.map(|profile| profile.inference_profile_id));
        }
        Ok(ids)
    }
}
