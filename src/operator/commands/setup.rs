use anyhow::{Result, bail};
use serde_json::json;

use super::Context;
use crate::operator::install::desired::Desired;
use crate::operator::install::observe::Observed;
use crate::operator::install::plan;
use crate::operator::install::plan::Plan;
use crate::operator::install::survey::State;
use crate::operator::install::{Applier, Resource, Situation};
use crate::operator::settings::CREDENTIAL_PREFIX;
use crate::operator::settings::Platform;
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::text::{count, join};
use crate::shared::untyped::Object;
use crate::shared::untyped::kinds;

#[derive(clap::Args)]
pub struct Setup {
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace the sandboxd token, the warm pods and the brain
    #[arg(long)]
    rotate_token: bool,
}

impl Setup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (printer, target) = (&context.printer, context.target().await?);
        let reading = printer.spinner("reading the account and the cluster");
        let mut situation = Situation::read(&target).await?;
        if let Some(going) = situation.going_namespace(&target).filter(|_| !self.dry_run) {
            let _waiting =
                printer.step(format!("waiting for Namespace {} to go, since it is being deleted", going.name()));
            target.kube()?.wait_gone(kinds::NAMESPACE, going, target.settings.wait_timeout).await?;
            situation = Situation::read(&target).await?;
        }
        if situation.image.needs_building() {
            situation.preflight.require_docker(target.settings.wait_timeout).await;
        }
        drop(reading);
        situation.preflight.show(printer, false);
        situation.preflight.verdict()?;
        let mut desired = situation.desired(&target);
        let plan = self.plan(&situation, &mut desired)?;
        if !target.settings.destinations.is_empty() && target.settings.policy_file.is_none() {
            printer.warn("HTTP_DESTINATIONS is set, but the default policy allows no HTTP; set POLICY_FILE");
        }
        if self.dry_run {
            printer.result(&json!({"dry_run": true, "steps": plan.steps}), || plan.text());
            printer.note("nothing was changed; run it without --dry-run to apply this");
            return Ok(());
        }
        let build = situation.preflight.daemon.as_ref().zip(situation.image.recipe.as_ref());
        Applier { target: &target, observed: &situation.observed, plan: &plan, printer, build }.run(&desired).await?;
        if situation.image.recipe.is_none() && plan.step(Resource::Brain).is_some() {
            greet_published_image(&target).await?;
        }
        if plan.step(Resource::Token).is_some() && desired.token.is_none() {
            warn_of_old_claims(&situation.observed, printer);
        }
        printer.result(&json!({"dry_run": false, "steps": plan.steps}), String::new);
        printer.done(if plan.steps.is_empty() {
            "nothing to change: the brain and the pool are ready"
        } else {
            "the brain and the pool are ready"
        });
        printer.note("next: bh drive \"Create a sandbox and print its kernel\", or bh verify");
        Ok(())
    }

    fn plan(&self, situation: &Situation, desired: &mut Desired) -> Result<Plan> {
        if self.rotate_token {
            desired.token = None;
        }
        let mut findings = situation.findings(desired);
        for finding in &mut findings {
            if self.rotate_token
                && finding.state.is_ours()
                && matches!(finding.resource, Resource::Token | Resource::Template | Resource::Pool | Resource::Brain)
            {
                finding.state = State::Drifted("the token is rotated".into());
            }
        }
        // Claims and probes are counted by status and removed by cleanup; setup leaves them alone.
        findings.retain(|finding| {
            !(matches!(finding.resource, Resource::Claims | Resource::Probes) && finding.state.is_ours())
        });
        let plan = plan::setup(&findings, desired);
        if let Some(refusal) = plan.refusal(
            "nothing was changed, because of:",
            "choose another NAMESPACE, ECR_REPOSITORY or POD_IDENTITY_ROLE_NAME, or remove what is in the way",
        ) {
            bail!(refusal);
        }
        if desired.settings.platform == Platform::Kubernetes && desired.model_key.is_none() {
            bail!(
                Failure::usage("the brain has no way to reach a model")
                    .hint("set ANTHROPIC_API_KEY or BEDROCK_API_KEY")
            );
        }
        if let Some((name, _)) = desired.credentials.iter().find(|(_, value)| value.is_none()) {
            bail!(
                Failure::usage(format!("HTTP_DESTINATIONS names the credential {name}, which is not set"))
                    .hint(format!("set {CREDENTIAL_PREFIX}{name}='Authorization: Bearer …'"))
            );
        }
        Ok(plan)
    }
}

/// Another bh made the image, and it may not understand this one.
async fn greet_published_image(target: &Target) -> Result<()> {
    let kube = target.kube()?;
    let brain = crate::operator::target::brain_pod::find(kube, target.namespace()).await?;
    crate::operator::target::connection::facts(kube, &brain).await.map(drop)
}

fn warn_of_old_claims(observed: &Observed, printer: &Printer) {
    let claims = observed.claims.found();
    if claims.is_empty() {
        return;
    }
    let each = claims.iter().map(|claim| {
        format!("{} (until {})", claim.name(), claim["spec"]["lifecycle"]["shutdownTime"].as_str().unwrap_or("deleted"))
    });
    printer.warn(format!(
        "the old token still opens {}, which the brain can no longer use: {}. They go at expiry, or with `kubectl delete sandboxclaim`",
        count(claims.len(), "live claim"),
        join(each)
    ));
}
