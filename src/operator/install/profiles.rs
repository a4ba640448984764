//! The inference profiles that the brain's role may invoke: the install's, and those that its agents name.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures::future::try_join_all;

use crate::operator::aws::{Aws, Profile};
use crate::operator::settings::Settings;
use crate::operator::ui::Failure;
use crate::shared::agents::AgentName;
use crate::shared::text::{causes, join};

const MAX_SUGGESTED_PROFILES: usize = 8;

#[derive(Clone, Debug)]
pub struct Profiles {
    pub of_install: Profile,
    /// These are in the order of their ARNs. Each is here once, and none is the install's.
    pub of_agents: Vec<Profile>,
}

impl Profiles {
    pub async fn read(aws: &Aws, settings: &Settings) -> Result<Self> {
        let on_bedrock = settings.agents.iter().filter(|(_, agent)| agent.model.server.is_none());
        let named = on_bedrock.filter_map(|(name, agent)| Some(of_agent(aws, *name, agent.model.id.as_ref()?)));
        let of_install = of_install(aws, &settings.model.bedrock_id);
        let (of_install, named) = tokio::try_join!(of_install, try_join_all(named))?;
        let mut by_arn: BTreeMap<_, _> = named.into_iter().map(|profile| (profile.arn.clone(), profile)).collect();
        by_arn.remove(&of_install.arn);
        Ok(Self { of_install, of_agents: by_arn.into_values().collect() })
    }

    pub fn all(&self) -> impl Iterator<Item = &Profile> {
        [&self.of_install].into_iter().chain(&self.of_agents)
    }
}

async fn of_agent(aws: &Aws, agent: AgentName, id: &str) -> Result<Profile> {
    let Some(profile) = aws.profile(id).await?.filter(|profile| !profile.models.is_empty()) else {
        let failure =
            Failure::failed(format!("agent {agent}: {id} is no inference profile with a model in this region"));
        bail!(failure.hint("name one from `aws bedrock list-inference-profiles`, or give the agent a model_url"));
    };
    // The brain passes the name on as it is written.
    if id != profile.invoked_as && id != profile.arn {
        let failure = Failure::failed(format!("agent {agent}: Bedrock invokes the profile {id} only by its ARN"));
        bail!(failure.hint(format!("set the agent's model to {}", profile.arn)));
    }
    Ok(profile)
}

/// The profile of this id, or a failure that suggests others.
async fn of_install(aws: &Aws, id: &str) -> Result<Profile> {
    match aws.profile(id).await? {
        Some(profile) if profile.models.is_empty() => {
            bail!(Failure::failed(format!("{id} routes to no model")).hint("choose another with `bh init`"))
        }
        Some(profile) => Ok(profile),
        None => {
            let failure = Failure::failed(format!("{id} is not an inference profile in this region"));
            bail!(failure.hint(suggest(aws, id).await))
        }
    }
}

async fn suggest(aws: &Aws, id: &str) -> String {
    let all = aws.claude_profiles().await.unwrap_or_else(|error| {
        tracing::warn!(error = causes(&error), "no other inference profile can be suggested");
        Vec::new()
    });
    // A plain model ID is part of the IDs of the profiles that route to it.
    let mut choices: Vec<&String> = all.iter().filter(|other| other.contains(id)).collect();
    if choices.is_empty() {
        choices = all.iter().take(MAX_SUGGESTED_PROFILES).collect();
    }
    if choices.is_empty() {
        return "check BEDROCK_MODEL_ID and AWS_REGION".into();
    }
    format!("set BEDROCK_MODEL_ID to one of: {}", join(choices))
}
