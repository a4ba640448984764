//! What the operator must be allowed to do, and whether they are.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Resource;
use crate::operator::aws::Profile;
use crate::operator::settings::{ImageSource, Settings};
use crate::operator::target::Account;
use crate::operator::target::Target;
use crate::operator::template::fill;
use crate::shared::names;
use crate::shared::untyped::{Kind, Object, kinds};

/// The resources do not exist yet, so their ARNs are built, in the caller's partition.
pub fn operator_policy(settings: &Settings, account: &Account, profile: &Profile) -> Result<Value> {
    let (identity, aws, namespace) = (account.identity.clone()?, &settings.aws, &settings.namespace);
    let arn = |service: &str, region: &str, resource: String| {
        format!("arn:{}:{service}:{region}:{}:{resource}", identity.partition(), identity.account)
    };
    // A stock name is looked at first, and may then give way to the namespace's own.
    let with_fallback = |name: &str, stock: &str, own: String| {
        if name == stock && name != own { vec![name.to_owned(), own] } else { vec![name.to_owned()] }
    };
    let roles = with_fallback(&aws.role, names::STOCK_ROLE, format!("{namespace}-brain"));
    // A role that does not exist has no path, and is authorised without one.
    let paths = if aws.role_path == "/" { vec!["/"] } else { vec![&aws.role_path, "/"] };
    let roles: Vec<String> = paths
        .iter()
        .flat_map(|path| roles.iter().map(move |role| arn("iam", "", format!("role{path}{role}"))))
        .collect();
    let repositories = with_fallback(&aws.repository, names::PRODUCT, namespace.clone());
    let values = json!({
        "cluster": account.cluster()?.arn,
        "associations": arn("eks", &aws.region, format!("podidentityassociation/{}/*", account.cluster_name)),
        "roles": roles,
        "boundary_action": aws.boundary.as_ref().map(|_| "iam:PutRolePermissionsBoundary"),
        "profile": profile.arn,
        "repositories": repositories.iter().map(|name| arn("ecr", &aws.region, format!("repository/{name}"))).collect::<Vec<_>>(),
    });
    let mut policy = fill(include_str!("../../../policies/operator.json"), &values);
    if let Some(statements) = policy["Statement"].as_array_mut().filter(|_| settings.image.source != ImageSource::Ecr) {
        statements.retain(|statement| !statement.text("/Sid").starts_with("Repository"));
    }
    Ok(policy)
}

pub async fn missing_in_aws(settings: &Settings, account: &Account, profile: &Profile) -> Result<Vec<String>> {
    let (policy, principal) =
        (operator_policy(settings, account, profile)?, account.aws.principal(&account.identity.clone()?).await?);
    let simulate = async |statement: &Value| {
        let resource = statement["Resource"].as_str().unwrap_or(statement.text("/Resource/0"));
        account
            .aws
            .denied_actions(&principal, statement.texts("/Action").into_iter().map(String::from).collect(), resource)
            .await
    };
    let mut missing = try_join_all(policy.items("/Statement").iter().map(simulate)).await?.concat();
    missing.sort();
    missing.dedup();
    Ok(missing)
}

pub async fn missing_in_kubernetes(target: &Target) -> Result<Vec<String>> {
    let mut needs: Vec<(Kind, &str, &str)> = vec![
        (kinds::POD, "exec", "create"),
        (kinds::POD, "log", "get"),
        (kinds::ACCESS_REVIEW, "", "create"),
        (kinds::NODE, "", "get"),
    ];
    let mut managed: Vec<Kind> =
        Resource::OBJECTS.iter().map(|(_, kind, _)| *kind).chain([kinds::POD, kinds::CLAIM, kinds::SANDBOX]).collect();
    managed.dedup();
    needs.extend(
        managed
            .into_iter()
            .flat_map(|kind| ["get", "list", "watch", "create", "patch", "delete"].map(|verb| (kind, "", verb))),
    );
    needs.extend(
        [kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING, kinds::NETWORK_POLICY, kinds::EVENT]
            .map(|kind| (kind, "", "list")),
    );
    let kube = target.kube()?;
    let ask = async |(kind, subresource, verb): (Kind, &str, &str)| {
        let namespace = if kind.namespaced { target.namespace() } else { "" };
        let attributes = json!({"group": kind.group(), "resource": kind.plural, "subresource": subresource, "verb": verb, "namespace": namespace});
        let allowed = kube.is_allowed(kinds::SELF_ACCESS_REVIEW, json!({"resourceAttributes": attributes})).await?;
        anyhow::Ok((!allowed).then(|| format!("{verb} {}/{subresource}", kind.plural).trim_end_matches('/').to_owned()))
    };
    Ok(try_join_all(needs.into_iter().map(ask)).await?.into_iter().flatten().collect())
}
