//! Performs each step's operation, and reports it. The choices were all the planner's.

use anyhow::{Context, Result};

use super::context::RunContext;
use super::schedule::{OnFailure, run_steps};
use super::{aws, egress, enforcement, idle, objects, rules, runs, wait};
use crate::operator::image::{Builder, Recipe};
use crate::operator::install::admission;
use crate::operator::install::desired::Desired;
use crate::operator::install::observe::Observed;
use crate::operator::install::plan::{Action, Operation, Plan, Purpose, Step};
use crate::operator::install::publish::ImageRepository;
use crate::operator::install::resource::Resource;
use crate::operator::reading::Reading;
use crate::operator::target::{Target, brain_pod, connection};
use crate::operator::ui::{Printer, Progress};

pub struct Executor<'a> {
    context: RunContext<'a>,
    build: Option<ImageBuild<'a>>,
}

struct ImageBuild<'a> {
    builder: &'a Builder,
    recipe: &'a Recipe,
}

impl<'a> Executor<'a> {
    /// `observed` and `desired` are those that the plan was made from.
    pub fn new(target: &'a Target, observed: &Observed, desired: Desired<'a>, printer: &'a Printer) -> Self {
        Self { context: RunContext::new(target, observed, desired, printer), build: None }
    }

    /// Provides for a plan that builds the image.
    pub fn build_with(&mut self, builder: &'a Builder, recipe: &'a Recipe) {
        self.build = Some(ImageBuild { builder, recipe });
    }

    pub async fn run(&self, plan: &Plan) -> Result<()> {
        let on_failure = match plan.purpose {
            // Half an install is of no use, so a failure is reported at once.
            Purpose::Setup => OnFailure::Cancel,
            // A cluster that holds on to something must not keep the account's resources too.
            Purpose::Cleanup => OnFailure::Continue,
        };
        let errors = run_steps(plan.steps(), on_failure, |step| self.run_step(step, plan.purpose)).await;
        self.context.printer.first_failure(errors.into_iter().map(Err))
    }

    async fn run_step(&self, step: &Step, purpose: Purpose) -> Result<()> {
        let progress = self.announce(step);
        self.perform(step).await?;
        drop(progress);
        if let Some(outcome) = outcome(step, purpose) {
            self.context.printer.done(outcome);
        }
        Ok(())
    }

    /// A namespace takes many seconds to go. The other slow operations show their own progress.
    fn announce(&self, step: &Step) -> Option<Progress> {
        if step.action == Action::Delete && step.resource == Resource::Namespace {
            return Some(self.context.printer.step(format!("waiting for {} to go", step.title())));
        }
        None
    }

    async fn perform(&self, step: &Step) -> Result<()> {
        let context = &self.context;
        match &step.operation {
            Operation::Apply { id, preparation } => objects::apply(context, step, id, preparation).await,
            Operation::StoreToken { id, write, source } => objects::store_token(context, step, id, write, source).await,
            Operation::Delete(seen) => objects::delete(context, seen).await,
            Operation::DeleteClaims => objects::delete_claims(context).await,
            Operation::LabelClaims => objects::label_claims(context).await,
            Operation::StoreRecord { namespace, record } => objects::store_record(context, namespace, record).await,

            Operation::CreateRepository => aws::create_repository(context, step).await,
            Operation::TagRepository(repository) => aws::tag_repository(context, step, repository).await,
            Operation::DeleteRepository => aws::delete_repository(context, step).await,
            Operation::PublishImage { repository } => self.publish_image(repository).await,

            Operation::CreateRole => aws::create_role(context, step).await,
            Operation::UpdateRole(updates) => aws::update_role(context, step, updates).await,
            Operation::DeleteRole => aws::delete_role(context, step).await,

            Operation::CreateAssociation { replaces, trust } => {
                aws::create_association(context, step, replaces.as_deref(), *trust).await
            }
            Operation::TagAssociation(association) => aws::tag_association(context, association).await,
            Operation::DeleteOldAssociation { id } => aws::request_association_deletion(context, id).await,
            Operation::DeleteAssociation { id } => aws::delete_association(context, step, id).await,

            Operation::WaitUntilIdle => idle::brain_idle(context).await,
            Operation::CheckAdmission(workload) => {
                if let Some(warning) = admission::check(context.target.kube()?, &context.desired(), *workload).await? {
                    context.printer.warn(warning);
                }
                Ok(())
            }
            Operation::WaitForPool(role) => wait::pool_ready(context, *role).await,
            Operation::WaitForBrain(old) => wait::brain_ready(context, *old).await,
            Operation::WaitForRules => rules::in_force(context).await,
            Operation::ProbeEnforcement => enforcement::probe(context).await,
            Operation::ProbeBrainEgress(confinement) => egress::probe(context, *confinement).await,
            Operation::ProbeBrainVersion => self.probe_brain_version().await,
            Operation::ProbeRunnerImage => runs::probe_image(context).await,
            Operation::StopRuns => runs::stop(context).await,
            Operation::WaitForBrainToStop => {
                wait::brain_stopped(context).await?;
                objects::delete_claims(context).await
            }
            Operation::WaitForHandsToStop(role) => wait::hands_stopped(context, *role).await,
        }
    }

    async fn publish_image(&self, repository: &str) -> Result<()> {
        let build = self.build.as_ref().context("the plan builds an image, but nothing can build it")?;
        let ecr_uri = self.context.outputs().repository_uri.clone();
        let repository = ImageRepository::of_install(self.context.target, repository, ecr_uri)
            .context("the plan pushes an image, but there is no repository")?;
        let pinned = repository.publish(build.builder, build.recipe, self.context.printer).await?;
        self.context.outputs().desired.image.pinned = Reading::Present(pinned);
        Ok(())
    }

    async fn probe_brain_version(&self) -> Result<()> {
        let kube = self.context.target.kube()?;
        let brain = brain_pod::find(kube, self.context.target.namespace()).await?;
        connection::facts(kube, &brain).await?;
        Ok(())
    }
}

/// What to say once a step has succeeded. Waits, probes and the image's build have said that themselves.
fn outcome(step: &Step, purpose: Purpose) -> Option<String> {
    let title = step.title();
    let text = match (step.action, step.resource) {
        (Action::Wait | Action::Probe, _) | (_, Resource::Image) => return None,
        (Action::Create, _) => format!("created {title}"),
        (Action::Update, _) => format!("updated {title}: {}", step.reason),
        (Action::Replace, _) => format!("replaced {title}: {}", step.reason),
        (Action::Delete, _) if purpose == Purpose::Setup => format!("deleted {title}: {}", step.reason),
        (Action::Delete, Resource::Claims | Resource::Runs | Resource::Probes) => format!("{title} are gone"),
        (Action::Delete, _) => format!("{title} is gone"),
    };
    Some(text)
}
