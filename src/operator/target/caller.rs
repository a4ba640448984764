//! The name under which the audit log records this operator.

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;

use crate::shared::env::env_var;
use crate::shared::kube::Kube;
use crate::shared::text::causes;

/// Who the API server takes us for. If it does not say, this is the login on this machine, marked as such.
pub async fn name(kube: &Kube) -> Option<String> {
    match confirmed_name(kube).await {
        Ok(name) => Some(name),
        Err(error) => {
            tracing::info!(error = causes(error.as_ref()), "the API server does not say who the caller is");
            env_var("USER").map(|login| format!("local:{login}"))
        }
    }
}

pub async fn confirmed_name(kube: &Kube) -> Result<String> {
    let review = kube.all::<SelfSubjectReview>().review(&SelfSubjectReview::default()).await?;
    review.status.and_then(|status| status.user_info?.username).context("its answer has no name")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::shared::kube::mock::{self, Answer};

    #[tokio::test]
    async fn the_name_is_the_api_servers_or_is_marked_as_local() {
        let (kube, _) = mock::kube(|_| Answer::ok(json!({"status": {"userInfo": {"username": "alice"}}})));
        assert_eq!(name(&kube).await.as_deref(), Some("alice"));

        let (kube, _) = mock::kube(|_| Answer::refusal(403, "Forbidden"));
        assert_eq!(name(&kube).await, env_var("USER").map(|login| format!("local:{login}")));
    }
}
