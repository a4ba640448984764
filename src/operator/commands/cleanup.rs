//! `bh cleanup`: removes all that is this install's, and nothing else.

use anyhow::{Result, bail};
use serde::Serialize;

use super::context::Context;
use super::recover::recover_while_possible;
use crate::operator::install::activity::{Activity, Work};
use crate::operator::install::desired::Desired;
use crate::operator::install::discovery::{self, Discovered};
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
    running: &'a [Work],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unseen: &'a [String],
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
        let survey = Survey::take(&target, Scope::Everything).await;
        if target.cluster_is_deleted() {
            printer.note("EKS says that this cluster does not exist, so only the account is cleaned");
        }
        if self.dry_run {
            return self.preview(&survey, printer);
        }
        if self.yes || !survey.plan.has_changes() {
            return self.execute(&survey, &target, printer).await;
        }

        printer.note(survey.plan.text());
        survey.warn_of_losses(printer);
        if !printer.confirm(&format!("Delete these from {}?", target.namespace())).await? {
            bail!(Failure::failed("nothing was deleted"));
        }
        // The question may have stood for hours.
        let survey = Survey::take(&target, Scope::Agreed(&survey.plan)).await;
        self.execute(&survey, &target, printer).await
    }

    fn report<'a>(&self, survey: &'a Survey) -> Report<'a> {
        let plan = &survey.plan;
        Report {
            dry_run: self.dry_run,
            steps: plan.changes(),
            skipped: &plan.obstacles,
            waits: plan.waits(),
            running: &survey.activity.work,
            unseen: &survey.unseen,
        }
    }

    fn preview(&self, survey: &Survey, printer: &Printer) -> Result<()> {
        let plan = &survey.plan;
        if plan.is_undetermined() && !plan.has_changes() {
            printer.result(&self.report(survey), String::new);
            return Ok(plan.require_no_obstacles(NOTHING_DELETED, OBSTACLE_HINT)?);
        }
        printer.result(&self.report(survey), || plan.text());
        survey.warn_of_losses(printer);
        survey.warn_of_the_unseen(printer);
        printer.note("nothing was changed; run it without --dry-run to apply this");
        Ok(plan.require_no_obstacles("cleanup would leave:", OBSTACLE_HINT)?)
    }

    async fn execute(&self, survey: &Survey, target: &Target, printer: &Printer) -> Result<()> {
        let Survey { observed, plan, .. } = survey;
        if plan.change(Resource::Claims).is_some() {
            recover_while_possible(target, printer).await?;
        }
        survey.warn_of_losses(printer);
        Executor::new(target, observed, Desired::new(&target.settings, observed), printer).run(plan).await?;
        printer.result(&self.report(survey), String::new);
        // A plan that a failed read has emptied looked at too little for these warnings to add anything.
        if plan.has_changes() || !plan.is_undetermined() {
            survey.warn_of_the_unseen(printer);
        }
        let outcome = if plan.has_changes() { "these were left:" } else { NOTHING_DELETED };
        plan.require_no_obstacles(outcome, OBSTACLE_HINT)?;
        if !plan.has_changes() {
            printer.done("nothing of this install was found");
        } else if survey.unseen.is_empty() {
            printer.done("the install is gone");
        } else {
            printer.done("everything that was found has been deleted");
        }
        if let ImageSource::Registry(repository) = &target.settings.image.source {
            printer.note(format!("images in {repository} stay: bh did not create that repository"));
        }
        Ok(())
    }
}

/// One look at the install, and the plan that follows from it.
struct Survey {
    observed: Observed,
    unseen: Vec<String>,
    plan: Plan,
    activity: Activity,
}

impl Survey {
    async fn take(target: &Target, scope: Scope<'_>) -> Self {
        let Discovered { observed, unseen } = discovery::everything(target).await;
        let foreign_objects = foreign::read(target, &observed).await;
        let plan = plan::cleanup(&target.settings, &observed, &foreign_objects, scope);
        // A turn that holds no sandbox has nothing to lose.
        let activity = match (plan.change(Resource::Claims), target.kube()) {
            (Some(_), Ok(kube)) => Activity::read(kube, observed.pods.items(), &[]).await,
            _ => Activity::default(),
        };
        Self { observed, unseen, plan, activity }
    }

    fn warn_of_losses(&self, printer: &Printer) {
        if let Some(claims) = self.plan.change(Resource::Claims) {
            printer.warn(format!("cleanup destroys {}", claims.reason));
        }
        if let Some(cause) = &self.activity.unanswered {
            printer.warn(format!("cannot tell which turns are running ({cause})"));
        } else if !self.activity.work.is_empty() {
            printer.warn(format!("cleanup interrupts {}", self.activity.describe()));
        }
    }

    fn warn_of_the_unseen(&self, printer: &Printer) {
        for sentence in &self.unseen {
            printer.warn(sentence);
        }
    }
}
