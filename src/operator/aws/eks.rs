use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::{Aws, AwsError, Tags, call};
use crate::shared::random::random_hex;

const NOT_FOUND: &str = "ResourceNotFoundException";
const IAM_LAG: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub name: String,
    pub arn: String,
    pub status: String,
    pub version: String,
    pub endpoint: String,
    /// Base64 of PEM.
    pub authority: String,
    pub auto_mode: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Association {
    pub id: String,
    pub arn: String,
    pub namespace: String,
    pub service_account: String,
    pub role_arn: String,
    pub tags: Tags,
    /// The add-on that owns it.
    pub owner: Option<String>,
    /// Settings that `bh` never makes, each of which changes what the pod is given.
    pub extras: Vec<&'static str>,
}

impl Aws {
    pub async fn cluster(&self, name: &str) -> Result<Option<Cluster>> {
        let what = format!("describe the EKS cluster {name}");
        let Some(answer) = call::find(&what, &[NOT_FOUND], self.eks.describe_cluster().name(name).send().await)? else {
            return Ok(None);
        };
        let cluster = answer.cluster.with_context(|| format!("cannot {what}: the answer is empty"))?;
        Ok(Some(Cluster {
            name: name.into(),
            arn: cluster.arn.unwrap_or_default(),
            status: cluster.status.map(|status| status.as_str().to_owned()).unwrap_or_default(),
            version: cluster.version.unwrap_or_default(),
            endpoint: cluster.endpoint.unwrap_or_default(),
            authority: cluster.certificate_authority.and_then(|authority| authority.data).unwrap_or_default(),
            auto_mode: cluster.compute_config.and_then(|compute| compute.enabled).unwrap_or(false),
        }))
    }

    pub async fn cluster_names(&self) -> Result<Vec<String>> {
        call::read("list EKS clusters", self.eks.list_clusters().into_paginator().items().send().try_collect().await)
    }

    /// A cluster's associations, narrowed to a namespace and a ServiceAccount when given.
    pub async fn associations(
        &self,
        cluster: &str,
        namespace: Option<&str>,
        service_account: Option<&str>,
    ) -> Result<Vec<Association>> {
        let request = self.eks.list_pod_identity_associations().cluster_name(cluster);
        let request =
            request.set_namespace(namespace.map(Into::into)).set_service_account(service_account.map(Into::into));
        let summaries =
            call::read("list Pod Identity associations", request.into_paginator().items().send().try_collect().await)?;
        let ids: Vec<String> = summaries.into_iter().filter_map(|summary| summary.association_id).collect();
        // Summaries hold neither the role nor the tags.
        let described = futures::stream::iter(ids).map(|id| self.association(cluster, id)).buffered(8);
        Ok(described.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub async fn association(&self, cluster: &str, id: String) -> Result<Option<Association>> {
        let what = format!("describe the Pod Identity association {id}");
        let answer =
            self.eks.describe_pod_identity_association().cluster_name(cluster).association_id(&id).send().await;
        let Some(answer) = call::find(&what, &[NOT_FOUND], answer)? else {
            return Ok(None);
        };
        let found = answer.association.with_context(|| format!("cannot {what}: the answer is empty"))?;
        let extras = [
            ("a target role", found.target_role_arn().is_some_and(|arn| !arn.is_empty())),
            ("a session policy", found.policy().is_some_and(|policy| !policy.is_empty())),
            ("session tags disabled", found.disable_session_tags == Some(true)),
        ];
        Ok(Some(Association {
            id,
            arn: found.association_arn.unwrap_or_default(),
            namespace: found.namespace.unwrap_or_default(),
            service_account: found.service_account.unwrap_or_default(),
            role_arn: found.role_arn.unwrap_or_default(),
            tags: found.tags.into_iter().flatten().collect(),
            owner: found.owner_arn.filter(|arn| !arn.is_empty()),
            extras: extras.into_iter().filter_map(|(what, set)| set.then_some(what)).collect(),
        }))
    }

    /// Waits for EKS to see a new role, or a trust policy that `trust_is_new`. The caller reads back what exists.
    pub async fn create_association(&self, cluster: &str, wanted: &Association, trust_is_new: bool) -> Result<()> {
        let request =
            self.eks.create_pod_identity_association().cluster_name(cluster).client_request_token(random_hex::<16>());
        let request =
            request.namespace(&wanted.namespace).service_account(&wanted.service_account).role_arn(&wanted.role_arn);
        let request = request.set_tags(Some(wanted.tags.clone().into_iter().collect()));
        let lagging = |error: &AwsError| {
            error.code == "InvalidParameterException"
                && (error.message.contains("does not exist")
                    || (trust_is_new && error.message.contains("Trust policy")))
        };
        let (deadline, mut pause) = (Instant::now() + IAM_LAG, Duration::from_millis(500));
        loop {
            match call::converge(
                "create the Pod Identity association",
                "ResourceInUseException",
                request.clone().send().await,
            ) {
                Err(error) if error.downcast_ref().is_some_and(lagging) && Instant::now() < deadline => {
                    sleep(pause).await
                }
                outcome => return outcome,
            }
            pause = (pause * 2).min(Duration::from_secs(4));
        }
    }

    pub async fn tag_association(&self, association: &Association, tags: &Tags) -> Result<()> {
        let request =
            self.eks.tag_resource().resource_arn(&association.arn).set_tags(Some(tags.clone().into_iter().collect()));
        call::write("tag the Pod Identity association", request.send().await).map(drop)
    }

    pub async fn delete_association(&self, cluster: &str, id: &str) -> Result<()> {
        let answer = self.eks.delete_pod_identity_association().cluster_name(cluster).association_id(id).send().await;
        call::converge(&format!("delete the Pod Identity association {id}"), NOT_FOUND, answer)
    }
}
