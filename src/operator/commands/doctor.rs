use anyhow::{Result, bail};
use serde_json::json;

use super::Context;
use crate::operator::install::Situation;
use crate::operator::install::permissions;
use crate::operator::install::preflight::Requirement;
use crate::operator::ui::Failure;
use crate::shared::text::join;

fn judge(missing: Result<Vec<String>>, fix: &str) -> Result<String> {
    match missing? {
        missing if missing.is_empty() => Ok("you have all that bh needs".into()),
        missing => bail!(Failure::failed(format!("you lack {}", join(missing))).hint(fix)),
    }
}

pub(super) async fn run(context: &Context) -> Result<()> {
    let target = context.target().await?;
    let Situation { mut preflight, image, .. } = Situation::read(&target).await?;
    if image.recipe.is_some() && image.pinned.present().is_none() {
        preflight.require_docker(target.settings.wait_timeout).await;
    }
    if let Some((account, profile)) =
        target.account.as_ref().filter(|account| account.cluster().is_ok()).zip(preflight.profile.as_ref())
    {
        let missing = permissions::missing_in_aws(&target.settings, account, profile).await;
        let missing = missing.map_err(|error| {
            Failure::undetermined(error)
                .hint("allow yourself iam:SimulatePrincipalPolicy, or compare with `bh render operator-policy`")
                .into()
        });
        preflight.requirements.push(Requirement::new(
            "aws-permissions",
            judge(missing, "have the policy from `bh render operator-policy` attached"),
        ));
    }
    if target.kube().is_ok() {
        let missing = permissions::missing_in_kubernetes(&target).await;
        preflight.requirements.push(Requirement::new(
            "kubernetes-permissions",
            judge(missing, "ask for cluster-admin; on EKS, an access entry with AmazonEKSClusterAdminPolicy"),
        ));
    }
    preflight.show(&context.printer, true);
    context.printer.result(&json!({"requirements": preflight.requirements}), String::new);
    preflight.verdict()
}
