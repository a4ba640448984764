use anyhow::Result;
use serde_json::{Value, json};

use super::Context;
use crate::operator::install::desired;
use crate::operator::install::desired::{Desired, PENDING};
use crate::operator::install::egress::Surroundings;
use crate::operator::install::observe::Observed;
use crate::operator::install::{Resource, permissions};
use crate::operator::settings::ImageSource;
use crate::operator::target::Target;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The Kubernetes objects, without secret values
    Manifests,
    /// The brain's IAM policy
    RolePolicy,
    /// The trust policy of the brain's role
    TrustPolicy,
    /// The IAM policy that you need to run bh
    OperatorPolicy,
}

#[derive(clap::Args)]
pub struct Render {
    /// Print only this part
    part: Option<Part>,
}

fn manifests(desired: &Desired) -> Vec<Value> {
    let without_secrets = |mut manifest: Value| {
        manifest
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
            .for_each(|(_, value)| *value = PENDING.into());
        manifest
    };
    Resource::OBJECTS.iter().filter_map(|(resource, ..)| desired.manifest(*resource)).map(without_secrets).collect()
}

async fn parts(target: &Target) -> Result<Vec<(Part, &'static str, Value)>> {
    let mut desired = Desired::new(&target.settings, &Observed::default());
    (desired.policy, desired.surroundings) =
        (desired::policy_text(&target.settings)?, Surroundings::read(target).await?);
    if let ImageSource::Published(image) = &target.settings.image.source {
        desired.image = Some(image.to_string());
    }
    let mut policies = Vec::new();
    if let Some(account) = &target.account {
        let profile = account.profile(&target.settings.model.bedrock_id).await?;
        policies = vec![
            (Part::RolePolicy, "role_policy", desired::invoke_policy(&profile)),
            (Part::TrustPolicy, "trust_policy", desired::trust(&account.cluster()?.arn, target.namespace())),
            (
                Part::OperatorPolicy,
                "operator_policy",
                permissions::operator_policy(&target.settings, account, &profile)?,
            ),
        ];
        desired.profile = Some(profile);
    }
    Ok([(Part::Manifests, "manifests", json!(manifests(&desired)))].into_iter().chain(policies).collect())
}

impl Render {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (printer, target) = (&context.printer, context.target().await?);
        if self.part.is_some_and(|part| part != Part::Manifests) {
            target.eks()?;
        }
        let mut parts = parts(&target).await?;
        parts.retain(|(part, ..)| self.part.is_none_or(|wanted| wanted == *part));
        match &parts[..] {
            [(part, _, document)] if self.part.is_some() && (printer.is_json() || *part != Part::Manifests) => {
                printer.json(document)
            }
            _ if printer.is_json() => printer.json(
                &parts
                    .into_iter()
                    .map(|(_, name, document)| (name.to_owned(), document))
                    .collect::<serde_json::Map<_, _>>(),
            ),
            _ => {
                for (_, name, document) in &parts {
                    match document.as_array() {
                        Some(manifests) => manifests.iter().try_for_each(|manifest| {
                            serde_saphyr::to_string(manifest)
                                .map(|yaml| printer.data(format!("---\n{}", yaml.trim_end())))
                        })?,
                        None => printer.data(format!("---\n# IAM: {}\n{document:#}", name.replace('_', " "))),
                    }
                }
            }
        }
        Ok(())
    }
}
