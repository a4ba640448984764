//! Makes a client for exactly the cluster that the settings name. The kubeconfig's current context is never used.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;
use serde_json::json;
use tower::filter::AsyncFilterLayer;

use crate::operator::aws::ClusterTokens;
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, transport};
use crate::shared::text::{causes, join};

async fn load(kubeconfig: Kubeconfig, context: &str) -> Result<kube::Config> {
    let options = KubeConfigOptions { context: Some(context.to_owned()), ..Default::default() };
    Ok(kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?)
}

/// A named context of the kubeconfig. `profile` reaches `aws eks get-token`, unless the kubeconfig names its own.
pub async fn context(name: &str, profile: Option<&str>) -> Result<kube::Config> {
    let unusable = |cause: String| {
        Failure::usage(format!("cannot use the context {name}: {cause}")).hint("correct KUBE_CONTEXT or KUBECONFIG")
    };
    let kubeconfig = Kubeconfig::read().map_err(|error| unusable(causes(&error)))?;
    if !kubeconfig.contexts.iter().any(|context| context.name == name) {
        Err(unusable(format!(
            "the kubeconfig has only: {}",
            join(kubeconfig.contexts.iter().map(|context| &context.name))
        )))?;
    }
    let mut config = load(kubeconfig, name).await.map_err(|error| unusable(causes(error.as_ref())))?;
    if let Some(exec) = &mut config.auth_info.exec {
        let variables = exec.env.get_or_insert_default();
        if !variables.iter().any(|variable| variable.get("name").is_some_and(|name| name == "AWS_PROFILE")) {
            match profile {
                Some(profile) => variables
                    .push(HashMap::from([("name".into(), "AWS_PROFILE".into()), ("value".into(), profile.into())])),
                // An empty AWS_PROFILE would select a profile named "".
                None => exec.drop_env.get_or_insert_default().push("AWS_PROFILE".into()),
            }
        }
    }
    Ok(config)
}

pub fn context_names() -> Result<Vec<String>> {
    Ok(Kubeconfig::read()
        .context(Failure::usage("read the kubeconfig"))?
        .contexts
        .into_iter()
        .map(|context| context.name)
        .collect())
}

pub fn with_config(config: kube::Config, timeout: Duration) -> Result<Kube> {
    let client = transport::client(config)
        .map_err(|error| Failure::undetermined(format!("cannot sign in to the cluster: {}", causes(&error))))?;
    Ok(Kube::new(client, timeout))
}

/// A client for an endpoint and its base64 CA. Each request asks for a token, since a run can outlast one.
pub async fn with_token(endpoint: &str, authority: &str, tokens: ClusterTokens, timeout: Duration) -> Result<Kube> {
    // Going through a kubeconfig gets kube's handling of HTTPS_PROXY and NO_PROXY.
    let kubeconfig = serde_json::from_value(json!({
        "clusters": [{"name": "eks", "cluster": {"server": endpoint, "certificate-authority-data": authority}}],
        "users": [{"name": "eks", "user": {}}],
        "contexts": [{"name": "eks", "context": {"cluster": "eks", "user": "eks"}}],
    }))?;
    let config = load(kubeconfig, "eks").await.context("use the cluster's endpoint")?;
    let sign = AsyncFilterLayer::new(move |mut request: http::Request<kube::client::Body>| {
        let tokens = tokens.clone();
        async move {
            let token = tokens.current().await?;
            let mut value = http::HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
            value.set_sensitive(true);
            request.headers_mut().insert(http::header::AUTHORIZATION, value);
            Ok::<_, tower::BoxError>(request)
        }
    });
    let unsigned = transport::client(config)?;
    let send = tower::service_fn(move |request| {
        let unsigned = unsigned.clone();
        async move { unsigned.send(request).await }
    });
    Ok(Kube::new(kube::client::ClientBuilder::new(send, "default").with_layer(&sign).build(), timeout))
}
