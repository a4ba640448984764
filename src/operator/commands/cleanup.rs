use anyhow::{Result, bail};
use serde_json::json;

use super::Context;
use crate::operator::install::observe::Observed;
use crate::operator::install::{Remover, plan, strangers};
use crate::operator::settings::ImageSource;
use crate::operator::ui::Failure;

const NEXT: &str = "remove or move what is not ours, then run `bh cleanup` again";

#[derive(clap::Args)]
pub struct Cleanup {
    /// Do not ask. Required without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Cleanup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        if !(self.yes || self.dry_run || printer.can_ask()) {
            bail!(Failure::usage("cleanup asks first, and there is no terminal to ask on").hint("bh cleanup --yes"));
        }
        let mut target = context.target().await?;
        target.account.iter().try_for_each(|account| account.identity.clone().map(drop))?;
        let mut observed = target.observe().await;
        if let Some(repository) =
            observed.recorded_repository().filter(|_| target.settings.image.source != ImageSource::Ecr)
        {
            (target.settings.image.source, target.settings.aws.repository) = (ImageSource::Ecr, repository.into());
            observed = target.observe().await;
        }
        let plan_for = async |observed: &Observed| {
            plan::cleanup(&target.settings, observed, &strangers::read(&target, observed).await)
        };
        let mut plan = plan_for(&observed).await;
        if target.cluster_is_deleted() {
            printer.note("EKS says that this cluster does not exist, so only the account is cleaned");
        }
        if self.dry_run && !plan.is_undetermined() {
            printer.result(&json!({"dry_run": true, "steps": plan.steps, "skipped": plan.obstacles}), || plan.text());
            printer.note("nothing was changed; run it without --dry-run to apply this");
            return plan.refusal("cleanup would leave:", NEXT).map_or(Ok(()), |refusal| bail!(refusal));
        }
        if !self.yes && !plan.steps.is_empty() {
            printer.note(plan.text());
            if !printer.confirm(&format!("Delete these from {}?", target.namespace())).await? {
                bail!(Failure::failed("nothing was deleted"));
            }
            // The question may have stood for hours.
            let agreed = plan;
            observed = target.observe().await;
            plan = plan_for(&observed).await;
            plan.steps.retain(|step| {
                step.resource == crate::operator::install::Resource::Claims || agreed.step(step.resource).is_some()
            });
        }
        Remover { target: &target, observed: &observed, plan: &plan, printer }.run().await?;
        printer.result(&json!({"dry_run": self.dry_run, "steps": plan.steps, "skipped": plan.obstacles}), String::new);
        let outcome = if plan.steps.is_empty() { "nothing was deleted, because of:" } else { "these were left:" };
        if let Some(refusal) = plan.refusal(outcome, NEXT) {
            bail!(refusal);
        }
        printer.done(if plan.steps.is_empty() { "nothing of this install was found" } else { "the install is gone" });
        match &target.settings.image.source {
            ImageSource::Registry(repository) => {
                printer.note(format!("images in {repository} stay: bh did not create that repository"))
            }
            ImageSource::Published(_)
                if target.account.is_some()
                    && observed.object(crate::operator::install::Resource::Namespace).is_none() =>
            {
                printer.note("ECR was not looked at, since BRAIN_IMAGE is set")
            }
            _ => {}
        }
        Ok(())
    }
}
