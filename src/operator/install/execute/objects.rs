//! The operations on Kubernetes objects.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::api::DynamicObject;
use serde_json::json;

use super::context::{RunContext, changed_since_planned, require_ours};
use crate::operator::install::desired::Token;
use crate::operator::install::managed_fields;
use crate::operator::install::observe::typed;
use crate::operator::install::ownership::Ownership;
use crate::operator::install::plan::{Preparation, Seen, Step, TokenSource, TokenWrite};
use crate::operator::install::record::Record;
use crate::operator::install::resource::{ObjectId, Resource};
use crate::operator::target::pods;
use crate::operator::ui::Failure;
use crate::shared::kube::{KubeError, Object, Objects, SandboxClaim, Select};
use crate::shared::names;
use crate::shared::random::random_bytes;

const TOKEN_BYTES: usize = 32;
/// Controllers write an object's status all the time, and each such write makes a takeover conflict.
const MAX_TAKEOVER_CONFLICTS: u32 = 10;

pub async fn apply(context: &RunContext<'_>, step: &Step, id: &ObjectId, preparation: &Preparation) -> Result<()> {
    let api = id.api(context.target.kube()?);
    let limit = context.settings.wait_timeout;
    let manifest = context.desired().manifest(step.resource).context("the plan applies only what is desired")?;
    let object = manifest.object()?;
    // A build can take minutes, and a forced apply overwrites whatever is there by then.
    if let Some(live) = api.get(&id.name).await? {
        require_ours(context.owner.object(step.resource, &live), step)?;
        if step.resource == Resource::Namespace && would_lose_names(context, &live) {
            bail!(changed_since_planned(step));
        }
        match preparation {
            _ if live.is_terminating() => api.wait_gone(&live.metadata, limit).await?,
            Preparation::TakeOver => take_over(&api, id, live).await?,
            Preparation::Delete(old) => api.delete_and_confirm(old, limit).await?,
            Preparation::Nothing if Preparation::needed(&manifest, &live) == Preparation::Nothing => {}
            Preparation::Nothing => bail!(changed_since_planned(step)),
        }
    }
    api.apply(&object).await?;
    Ok(())
}

/// Another `setup` may have recorded a role or a repository of its own since the plan was made.
fn would_lose_names(context: &RunContext<'_>, namespace: &DynamicObject) -> bool {
    let planned = context.desired().record.unwrap_or_default();
    Record::stored_on(namespace).is_some_and(|stored| !planned.covers(&stored))
}

async fn take_over(api: &Objects<DynamicObject>, id: &ObjectId, mut live: DynamicObject) -> Result<()> {
    let mut conflicts = 0;
    while let Some(patch) = managed_fields::takeover_patch(&live.metadata, &id.kind.api_version) {
        match api.merge(&live.metadata, patch).await {
            Ok(_) => break,
            Err(error) if error.is_conflict() && conflicts < MAX_TAKEOVER_CONFLICTS => conflicts += 1,
            Err(error) => return Err(error.into()),
        }
        tracing::info!("{} {} changed during its takeover; reading it again", id.kind.kind, id.name);
        live = match api.get(&id.name).await? {
            Some(current) if current.uid() == live.uid() => current,
            _ => bail!("{} {} was deleted meanwhile", id.kind.kind, id.name),
        };
    }
    Ok(())
}

/// A token is written only over what was observed. Of two runs at once, one wins, and both go on with its token.
pub async fn store_token(
    context: &RunContext<'_>,
    step: &Step,
    id: &ObjectId,
    write: &TokenWrite,
    source: &TokenSource,
) -> Result<()> {
    let api = id.api(context.target.kube()?);
    let mut desired = context.desired();
    if let TokenSource::New { .. } = source {
        desired.token = Token::Known(BASE64_STANDARD.encode(random_bytes::<TOKEN_BYTES>()).into());
    }
    let secret = desired.manifest(step.resource).context("every install has a token")?.object()?;
    let stored = match write_secret(&api, secret, write, context.settings.wait_timeout).await {
        Ok(stored) => stored,
        Err(conflict) if conflict.is_conflict() => api.get(&id.name).await?.ok_or(conflict)?,
        Err(error) => return Err(error.into()),
    };
    require_ours(context.owner.labelled(&stored), step)?;

    let token = typed::<Secret>(&stored).and_then(|secret| pods::secret_text(&secret, Token::KEY));
    let Some(token) = token.filter(|token| !source.retires(token)) else {
        let failure = Failure::failed("the token's Secret changed meanwhile, and the new token was not stored");
        bail!(failure.hint("run this command again"));
    };
    context.outputs().desired.token = Token::Known(token.into());
    Ok(())
}

async fn write_secret(
    api: &Objects<DynamicObject>,
    mut secret: DynamicObject,
    write: &TokenWrite,
    limit: Duration,
) -> Result<DynamicObject, KubeError> {
    match write {
        TokenWrite::Create => api.create(&secret).await,
        TokenWrite::Patch(observed) => {
            secret.metadata.resource_version = observed.resource_version.clone();
            api.merge(observed, json!({"metadata": secret.metadata, "data": secret.data["data"]})).await
        }
        TokenWrite::Replace(observed) => {
            api.delete_and_confirm(observed, limit).await?;
            api.create(&secret).await
        }
    }
}

pub async fn delete(context: &RunContext<'_>, objects: &[Seen]) -> Result<()> {
    let kube = context.target.kube()?;
    let limit = context.settings.wait_timeout;
    try_join_all(objects.iter().map(async |seen| seen.id.api(kube).delete_and_confirm(&seen.metadata, limit).await))
        .await?;
    Ok(())
}

pub async fn delete_claims(context: &RunContext<'_>) -> Result<()> {
    let api = context.target.kube()?.namespaced::<SandboxClaim>(context.target.namespace());
    let claims = api.list(Select::All).await?;
    let ours = claims.iter().filter(|claim| context.owner.claim(claim).is_ours());
    try_join_all(ours.map(|claim| api.delete_and_confirm(&claim.metadata, context.settings.wait_timeout))).await?;
    Ok(())
}

pub async fn label_claims(context: &RunContext<'_>) -> Result<()> {
    let namespace = context.target.namespace();
    let api = context.target.kube()?.namespaced::<SandboxClaim>(namespace);
    for claim in api.list(Select::All).await? {
        if context.owner.claim(&claim) == Ownership::Adoptable {
            api.merge(&claim.metadata, json!({"metadata": {"labels": names::install_labels(namespace)}})).await?;
        }
    }
    Ok(())
}

pub async fn store_record(context: &RunContext<'_>, namespace: &Seen, record: &Record) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {names::RECORD_ANNOTATION: record.to_annotation()}}});
    namespace.id.api(context.target.kube()?).merge(&namespace.metadata, patch).await?;
    Ok(())
}
