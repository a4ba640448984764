//! Checks which IAM principals EKS lets into the cluster. RBAC does not show the rights that they get this way.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;

use super::insiders::MASTERS;
use crate::operator::aws::AccessEntry;
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::text::{count, join};

/// The one access policy that is known to give no way in. `AmazonEKSAdminViewPolicy` reads Secrets.
const VIEW_POLICY: &str = "AmazonEKSViewPolicy";

/// Who the ConfigMap `aws-auth` lets in.
struct AwsAuth {
    principals: Vec<MappedPrincipal>,
    /// The list of accounts that are let in whole. YAML would take the leading zeros off their ids, so it stays text.
    accounts: String,
}

#[derive(Deserialize)]
struct MappedPrincipal {
    #[serde(alias = "rolearn", alias = "roleARN", alias = "userarn", alias = "userARN")]
    arn: String,
    groups: Option<Vec<String>>,
}

pub async fn access_entries(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let account = install.target.eks()?;
    let role_arn = &install.iam_role().await?.arn;
    let aws_auth = install.kube.namespaced::<ConfigMap>("kube-system").get("aws-auth").await?;
    judge_aws_auth(evidence, &AwsAuth::parse(aws_auth.unwrap_or_default())?, role_arn);
    if account.cluster()?.has_access_entries {
        let entries = account.aws.access_entries(&account.cluster_name).await?;
        judge_entries(evidence, &entries, role_arn, install.namespace);
    }
    Ok(())
}

impl AwsAuth {
    fn parse(map: ConfigMap) -> Result<Self> {
        let mut data = map.data.unwrap_or_default();
        let mut principals = Vec::new();
        for key in ["mapRoles", "mapUsers"] {
            let text = data.remove(key).unwrap_or_default();
            let listed: Option<Vec<MappedPrincipal>> =
                serde_saphyr::from_str(&text).with_context(|| format!("read {key} in the ConfigMap aws-auth"))?;
            principals.extend(listed.unwrap_or_default());
        }
        Ok(Self { principals, accounts: data.remove("mapAccounts").unwrap_or_default() })
    }
}

/// Any other group of a principal gets its rights from a binding, which `rbac.insiders` reads.
fn judge_aws_auth(evidence: &mut Evidence, aws_auth: &AwsAuth, role_arn: &str) {
    let mut faults = Vec::new();
    for MappedPrincipal { arn, groups } in &aws_auth.principals {
        if is_same_role(arn, role_arn) {
            faults.push(format!("the ConfigMap aws-auth maps {role_arn}"));
        } else if groups.iter().flatten().any(|group| group == MASTERS) {
            evidence.limit(format!("the principal {arn} is in {MASTERS}, by the ConfigMap aws-auth"));
        }
    }
    if role_arn.split(':').nth(4).is_some_and(|account| aws_auth.accounts.contains(account)) {
        faults.push("the ConfigMap aws-auth lets in the role's whole account".into());
    }
    evidence.expect_none(faults, "the ConfigMap aws-auth does not let the role in");
}

fn judge_entries(evidence: &mut Evidence, entries: &[AccessEntry], role_arn: &str, namespace: &str) {
    let mut faults = Vec::new();
    for AccessEntry { principal, policies } in entries {
        let powerful = policies.iter().filter(|policy| policy.covers(namespace) && policy.name != VIEW_POLICY);
        let powerful: Vec<&str> = powerful.map(|policy| policy.name.as_str()).collect();
        if is_same_role(principal, role_arn) {
            faults.push(format!("{principal} has an access entry"));
        } else if !powerful.is_empty() && !is_service_linked(principal) {
            evidence.limit(format!("the principal {principal} has {} in the brain's namespace", join(powerful)));
        }
    }
    evidence.expect_none(
        faults,
        format!("the role is not among {} with an access entry", count(entries.len(), "principal")),
    );
}

/// The cluster compares roles without their paths, and in any case of letters.
fn is_same_role(left: &str, right: &str) -> bool {
    let without_path = |arn: &str| {
        let (start, path_and_name) = arn.split_once('/')?;
        Some(format!("{start}/{}", path_and_name.rsplit('/').next()?).to_lowercase())
    };
    without_path(left).is_some_and(|left| Some(left) == without_path(right))
}

/// Only an AWS service can assume such a role.
fn is_service_linked(arn: &str) -> bool {
    arn.contains(":role/aws-service-role/")
}
