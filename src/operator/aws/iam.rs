use anyhow::{Context, Result};
use aws_sdk_iam::types::Tag;
use serde_json::Value;

use super::{Aws, Identity, Tags, call, document};
use crate::operator::settings::AwsSettings;
use crate::shared::names::ROLE_POLICY;
use aws_sdk_iam::error::{ProvideErrorMetadata, SdkError};

const NO_SUCH_ENTITY: &str = "NoSuchEntity";

#[derive(Clone, Debug, Default)]
pub struct Role {
    pub arn: String,
    pub tags: Tags,
    pub trust: Value,
    pub boundary: Option<String>,
    /// The inline policy that `bh` writes.
    pub policy: Option<Value>,
    /// Every other inline policy, attached policy and instance profile, each as a phrase.
    pub additions: Vec<String>,
}

fn tag_list(tags: &Tags) -> Result<Option<Vec<Tag>>> {
    Ok(Some(tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect::<Result<_, _>>()?))
}

/// IAM refuses a write while another changes the same role, and a delete until it has caught up. The SDK retries neither.
async fn patiently<T, E: call::ServiceError, F: Future<Output = Result<T, SdkError<E>>>>(
    send: impl Fn() -> F,
) -> Result<T, SdkError<E>> {
    for pause in [200, 400, 800, 1600] {
        match send().await {
            Err(error) if matches!(error.code(), Some("ConcurrentModification" | "DeleteConflict")) => {
                tokio::time::sleep(std::time::Duration::from_millis(pause)).await
            }
            outcome => return outcome,
        }
    }
    send().await
}

impl Aws {
    /// The role without its policies, which one may not be allowed to read on somebody else's role.
    pub async fn bare_role(&self, name: &str) -> Result<Option<Role>> {
        let what = format!("read the IAM role {name}");
        let Some(answer) = call::find(&what, &[NO_SUCH_ENTITY], self.iam.get_role().role_name(name).send().await)?
        else {
            return Ok(None);
        };
        let role = answer.role.with_context(|| format!("cannot {what}: the answer is empty"))?;
        Ok(Some(Role {
            trust: document::decode(role.assume_role_policy_document().unwrap_or_default()),
            arn: role.arn,
            tags: role.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect(),
            boundary: role.permissions_boundary.and_then(|boundary| boundary.permissions_boundary_arn),
            ..Role::default()
        }))
    }

    pub async fn role(&self, name: &str) -> Result<Option<Role>> {
        let Some(mut role) = self.bare_role(name).await? else {
            return Ok(None);
        };
        let what = format!("read the policies of the IAM role {name}");
        let (policy, inline, attached, profiles) = tokio::join!(
            self.iam.get_role_policy().role_name(name).policy_name(ROLE_POLICY).send(),
            self.iam.list_role_policies().role_name(name).into_paginator().items().send().try_collect(),
            self.iam.list_attached_role_policies().role_name(name).into_paginator().items().send().try_collect(),
            self.iam.list_instance_profiles_for_role().role_name(name).into_paginator().items().send().try_collect(),
        );
        role.policy =
            call::find(&what, &[NO_SUCH_ENTITY], policy)?.map(|policy| document::decode(&policy.policy_document));
        let inline = call::read(&what, inline)?
            .into_iter()
            .filter(|name| name != ROLE_POLICY)
            .map(|name| format!("the inline policy {name}"));
        let attached = call::read(&what, attached)?
            .into_iter()
            .map(|policy| format!("the attached policy {}", policy.policy_arn.unwrap_or_default()));
        let profiles = call::read(&what, profiles)?
            .into_iter()
            .map(|profile| format!("the instance profile {}", profile.instance_profile_name));
        role.additions = inline.chain(attached).chain(profiles).collect();
        Ok(Some(role))
    }

    /// One of that name may exist already, so the caller reads it back and checks whose it is.
    pub async fn create_role(&self, name: &str, settings: &AwsSettings, trust: &Value, tags: &Tags) -> Result<()> {
        let request = self
            .iam
            .create_role()
            .role_name(name)
            .path(&settings.role_path)
            .set_permissions_boundary(settings.boundary.clone());
        let request = request
            .description("Lets the brain of a brain-and-hands install invoke one model")
            .assume_role_policy_document(trust.to_string())
            .set_tags(tag_list(tags)?);
        call::converge(
            &format!("create the IAM role {name}"),
            "EntityAlreadyExists",
            patiently(|| request.clone().send()).await,
        )
    }

    pub async fn tag_role(&self, name: &str, tags: &Tags) -> Result<()> {
        let tags = tag_list(tags)?;
        call::write(
            &format!("tag the IAM role {name}"),
            patiently(|| self.iam.tag_role().role_name(name).set_tags(tags.clone()).send()).await,
        )
        .map(drop)
    }

    pub async fn put_trust(&self, name: &str, trust: &Value) -> Result<()> {
        let answer = patiently(|| {
            self.iam.update_assume_role_policy().role_name(name).policy_document(trust.to_string()).send()
        })
        .await;
        call::write(&format!("write the trust policy of {name}"), answer).map(drop)
    }

    pub async fn put_boundary(&self, name: &str, boundary: &str) -> Result<()> {
        let answer = patiently(|| {
            self.iam.put_role_permissions_boundary().role_name(name).permissions_boundary(boundary).send()
        })
        .await;
        call::write(&format!("set the permissions boundary of {name}"), answer).map(drop)
    }

    pub async fn put_role_policy(&self, name: &str, policy: &Value) -> Result<()> {
        let answer = patiently(|| {
            self.iam
                .put_role_policy()
                .role_name(name)
                .policy_name(ROLE_POLICY)
                .policy_document(policy.to_string())
                .send()
        })
        .await;
        call::write(&format!("write the policy of {name}"), answer).map(drop)
    }

    pub async fn delete_role(&self, name: &str) -> Result<()> {
        let answer = patiently(|| self.iam.delete_role_policy().role_name(name).policy_name(ROLE_POLICY).send()).await;
        call::converge(&format!("delete the policy of {name}"), NO_SUCH_ENTITY, answer)?;
        call::converge(
            &format!("delete the IAM role {name}"),
            NO_SUCH_ENTITY,
            patiently(|| self.iam.delete_role().role_name(name).send()).await,
        )
    }

    /// The IAM user or role behind the caller. A session's ARN lacks the role's path, so the role is read.
    pub async fn principal(&self, identity: &Identity) -> Result<String> {
        match identity.arn.split_once(":assumed-role/").and_then(|(_, rest)| rest.split('/').next()) {
            Some(name) => {
                Ok(self.bare_role(name).await?.with_context(|| format!("the role {name} is not in this account"))?.arn)
            }
            None => Ok(identity.arn.clone()),
        }
    }

    /// Those of `actions` that IAM's simulator does not allow on `resource`.
    pub async fn denied_actions(&self, principal: &str, actions: Vec<String>, resource: &str) -> Result<Vec<String>> {
        let request = self
            .iam
            .simulate_principal_policy()
            .policy_source_arn(principal)
            .set_action_names(Some(actions))
            .resource_arns(resource);
        let results =
            call::read("simulate your permissions", request.into_paginator().items().send().try_collect().await)?;
        Ok(results
            .into_iter()
            .filter(|result| result.eval_decision.as_str() != "allowed")
            .map(|result| result.eval_action_name)
            .collect())
    }
}
