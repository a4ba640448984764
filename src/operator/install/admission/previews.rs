//! Asks what the server would store, where a live object differs from its manifest and nobody has edited it.
//!
//! On a cluster whose admission changes nothing, an install that has not drifted needs no such call.

use anyhow::Result;
use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::samples;
use crate::operator::install::desired::Desired;
use crate::operator::install::drift;
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::shared::kube::{Kube, KubeError, Sandbox};
use crate::shared::role::RoleName;

/// `desired` is the install as it was last applied, if its settings are still the same.
pub async fn read_previews(kube: &Kube, desired: &Desired<'_>, observed: &mut Observed) {
    let objects = Resource::objects(&desired.settings.namespace, desired.settings.role_names());
    let previews = objects.into_iter().map(async |(resource, id)| {
        let manifest = desired.manifest(resource)?;
        if !drift::may_be_admissions_doing(&manifest, observed.object(resource)?) {
            return None;
        }
        // An apply would keep a list's item that nobody owns, and so excuse it. A merge replaces each list whole.
        let preview = id.api(kube).dry_run_merge(&id.name, manifest.body()).await;
        Some((resource, preview.map(Some).into()))
    });
    observed.previews = join_all(previews).await.into_iter().flatten().collect();

    let samples = desired.settings.role_names().map(async |role| {
        let template = observed.object(Resource::Template(role))?;
        let manifest = desired.manifest(Resource::Template(role))?;
        if drift::object(&manifest, template, observed.preview(Resource::Template(role))).is_some() {
            return None;
        }
        let sample = warm_sample(kube, role, manifest.body(), template, &observed.warm_sandboxes_of(role)).await;
        Some((role, sample.into()))
    });
    observed.warm_samples = join_all(samples).await.into_iter().flatten().collect();
}

/// The warm Sandboxes that the pool would not make as they are. `wanted` is the body of the template's manifest.
pub async fn stale_sandboxes<'a>(
    kube: &Kube,
    namespace: &str,
    role: RoleName,
    wanted: &Value,
    sandboxes: &'a [DynamicObject],
) -> Result<Vec<&'a DynamicObject>> {
    let mut sample = None;
    if !drift::stale(wanted, None, sandboxes).is_empty()
        && let Some(id) = Resource::Template(role).object(namespace)
        && let Some(template) = id.api(kube).get(&id.name).await?
    {
        sample = match warm_sample(kube, role, wanted, &template, sandboxes).await {
            // An operator who may not ask has only the manifest to go by.
            Err(error) if error.lacks_permission() => None,
            answer => answer?,
        };
    }
    Ok(drift::stale(wanted, sample.as_ref(), sandboxes))
}

/// A Sandbox as the pool would make it now, if the manifest does not already explain all of `sandboxes`.
async fn warm_sample(
    kube: &Kube,
    role: RoleName,
    wanted: &Value,
    template: &DynamicObject,
    sandboxes: &[DynamicObject],
) -> Result<Option<DynamicObject>, KubeError> {
    if drift::stale(wanted, None, sandboxes).is_empty() {
        return Ok(None);
    }
    let sample = samples::sandbox(role, template);
    if drift::stale(wanted, Some(&sample), sandboxes).is_empty() {
        return Ok(Some(sample));
    }
    let api = kube.dynamic(&ApiResource::erase::<Sandbox>(&()), template.metadata.namespace.as_deref());
    match api.dry_run_create(&sample).await {
        Ok(admitted) => Ok(Some(admitted)),
        // What admission refuses, it does not change. The check of admission reports the refusal.
        Err(error) if error.rejection().is_some() => Ok(Some(sample)),
        Err(error) => Err(error),
    }
}
