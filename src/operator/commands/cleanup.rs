//! `bh cleanup`: removes all that is this install's, and nothing else.

use anyhow::{Result, bail};
use serde::Serialize;

use super::context::Context;
use crate::operator::install::desired::Desired;
use crate::operator::install::execute::Executor;
use crate::operator::install::finding::Finding;
use crate::operator::install::foreign;
use crate::operator::install::observe::Observed;
use crate::operator::install::plan::{self, Plan, Scope, Step};
use crate::operator::install::resource::Resource;
use crate::operator::settings::ImageSource;
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Printer};

const NOTHING_DELETED: &str = "nothing was deleted, because of:";
const OBSTACLE_HINT: &str = "remove or move what is not ours, then run `bh cleanup` again";

#[derive(clap::Args)]
pub struct Cleanup {
    /// Do not ask. Required without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    dry_run: bool,
    steps: Vec<&'a Step>,
    skipped: &'a [Finding],
    waits: Vec<&'a Step>,
}

impl Cleanup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        if !(self.yes || self.dry_run || printer.can_ask()) {
            bail!(Failure::usage("cleanup asks first, and there is no terminal to ask on").hint("bh cleanup --yes"));
        }
        let target = context.target().await?;
        if let Some(account) = &target.account
            && let Err(failure) = &account.identity
        {
            bail!(failure.clone());
        }
        let (observed, plan) = read_and_plan(&target, Scope::Everything).await;
        if target.cluster_is_deleted() {
            printer.note("EKS says that this cluster does not exist, so only the account is cleaned");
        }
        if self.dry_run {
            return self.preview(&plan, printer);
        }
        if self.yes || !plan.has_changes() {
            return self.execute(&plan, &target, &observed, printer).await;
        }

        printer.note(plan.text());
        if !printer.confirm(&format!("Delete these from {}?", target.namespace())).await? {
            bail!(Failure::failed("nothing was deleted"));
        }
        // The question may have stood for hours.
        let (observed, plan) = read_and_plan(&target, Scope::Agreed(&plan)).await;
        self.execute(&plan, &target, &observed, printer).await
    }

    fn report<'a>(&self, plan: &'a Plan) -> Report<'a> {
        Report { dry_run: self.dry_run, steps: plan.changes(), skipped: &plan.obstacles, waits: plan.waits() }
    }

    fn preview(&self, plan: &Plan, printer: &Printer) -> Result<()> {
        if plan.is_undetermined() {
            printer.result(&self.report(plan), String::new);
            return Ok(plan.require_no_obstacles(NOTHING_DELETED, OBSTACLE_HINT)?);
        }
        printer.result(&self.report(plan), || plan.text());
        printer.note("nothing was changed; run it without --dry-run to apply this");
        Ok(plan.require_no_obstacles("cleanup would leave:", OBSTACLE_HINT)?)
    }

    async fn execute(&self, plan: &Plan, target: &Target, observed: &Observed, printer: &Printer) -> Result<()> {
        Executor::new(target, observed, Desired::new(&target.settings, observed), printer).run(plan).await?;
        printer.result(&self.report(plan), String::new);
        if plan.has_changes() {
            plan.require_no_obstacles("these were left:", OBSTACLE_HINT)?;
            printer.done("the install is gone");
        } else {
            plan.require_no_obstacles(NOTHING_DELETED, OBSTACLE_HINT)?;
            printer.done("nothing of this install was found");
        }
        note_remaining_images(target, observed, printer);
        Ok(())
    }
}

async fn read_and_plan(target: &Target, scope: Scope<'_>) -> (Observed, Plan) {
    let observed = Observed::read_with_recorded_repository(target).await;
    let foreign_objects = foreign::read(target, &observed).await;
    let plan = plan::cleanup(&target.settings, &observed, &foreign_objects, scope);
    (observed, plan)
}

fn note_remaining_images(target: &Target, observed: &Observed, printer: &Printer) {
    // Without the namespace, nothing records whether an earlier `setup` made a repository.
    let ecr_is_unchecked = target.account.is_some() && observed.object(Resource::Namespace).is_none();
    match &target.settings.image.source {
        ImageSource::Registry(repository) => {
            printer.note(format!("images in {repository} stay: bh did not create that repository"));
        }
        ImageSource::Published(_) if ecr_is_unchecked => {
            printer.note("ECR was not looked at, since BRAIN_IMAGE is set");
        }
        ImageSource::Published(_) | ImageSource::Ecr | ImageSource::Unset => {}
    }
}
