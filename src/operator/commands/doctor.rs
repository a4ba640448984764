//! `bh doctor`: checks what `setup` needs, and the operator's own permissions.

use anyhow::{Result, bail};
use serde::Serialize;

use super::context::Context;
use crate::operator::install::inventory::{Inventory, require_image_source};
use crate::operator::install::{aws_permissions, permissions};
use crate::operator::settings::Settings;
use crate::operator::ui::{Failure, Requirement};
use crate::shared::kube::Kube;
use crate::shared::text::join;

#[derive(Serialize)]
struct Report<'a> {
    requirements: &'a [Requirement],
}

pub(super) async fn run(context: &Context) -> Result<()> {
    let target = context.target().await?;
    require_image_source(&target.settings)?;
    let Inventory { mut preflight, desired, .. } = Inventory::read(&target).await?;
    if desired.image.pinned.present().is_none() {
        preflight.require_builder(&target.settings).await;
    }
    // The policy to compare with names the cluster and the profile, and their absence is reported already.
    if let Some(account) = &target.account
        && let Some(profiles) = &desired.profiles
        && account.cluster().is_ok()
    {
        preflight.requirements.extend(aws_permissions::check(&target.settings, account, profiles).await);
    }
    if let Ok(kube) = target.kube() {
        let outcome = kubernetes_permissions(kube, &target.settings).await;
        preflight.requirements.push(Requirement::new("kubernetes-permissions", outcome));
    }
    preflight.show_all(&context.printer);
    context.printer.result(&Report { requirements: &preflight.requirements }, String::new);
    preflight.verdict()
}

async fn kubernetes_permissions(kube: &Kube, settings: &Settings) -> Result<String> {
    let missing = permissions::missing_in_kubernetes(kube, settings).await?;
    if !missing.is_empty() {
        let fix = "ask for cluster-admin; on EKS, an access entry with AmazonEKSClusterAdminPolicy";
        bail!(Failure::failed(format!("you lack {}", join(missing))).hint(fix));
    }
    Ok("you have all that bh needs".into())
}
