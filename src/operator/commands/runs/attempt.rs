//! Carries out a Job's order: waits for a place, books the money, fetches the files, and gives the agent its turn.

use std::io::Seek;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tempfile::TempDir;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::delivery::RunDelivery;
use super::patience;
use super::registry::Registry;
use crate::operator::approvals::Announcer;
use crate::operator::commands::conclusion::Conclusion;
use crate::operator::commands::talk::{Mode, Talk, Terms, stoppable};
use crate::operator::runs::budget::Day;
use crate::operator::runs::output::StartedElsewhere;
use crate::operator::runs::{
    Brief, MAX_QUEUE_TIME, Order, Parcel, Recorder, RunJob, StoredHistory, Task, output, queue, repository,
};
use crate::operator::session::{
    AgentChoice, PackedElsewhere, SessionKind, SessionOptions, SessionServices, SessionView,
};
use crate::operator::turn::{AnswerSchema, Ending, LimitReached};
use crate::shared::signals::Signals;
use crate::shared::text::duration;

pub struct Attempt<'a> {
    pub registry: &'a Registry<'a>,
    pub job: &'a RunJob,
    pub pod: &'a str,
    /// The Job's pods that were seen to have ended before the record was read.
    pub ended_pods: &'a [String],
    pub places: usize,
    pub recorder: &'a Recorder,
    pub cancel: &'a CancellationToken,
}

/// What the agent is given.
#[derive(Default)]
struct Materials {
    brief: Brief,
    packed_folder: Option<PackedElsewhere>,
    folder: Option<PathBuf>,
    input: Option<PathBuf>,
    history: Option<StoredHistory>,
}

impl<'a> Attempt<'a> {
    pub async fn run(&self, signals: &mut Signals) -> Conclusion {
        self.try_to_run(signals).await.unwrap_or_else(|error| Conclusion::of_error(error, Ending::Failed))
    }

    async fn try_to_run(&self, signals: &mut Signals) -> Result<Conclusion> {
        let mut order = self.job.order()?;
        let scratch = TempDir::new().context("make a folder for the run's files")?;
        let materials = stoppable(signals, Some(self.cancel), Box::pin(self.get_ready(&order, &scratch))).await?;
        let day = stoppable(signals, Some(self.cancel), self.book_money(&mut order)).await?;
        let conclusion = Box::pin(self.talk(&order, materials, signals)).await;
        // A pod that another has beaten to the start must leave that one's booking alone.
        let is_started_elsewhere = conclusion.as_ref().is_err_and(anyhow::Error::is::<StartedElsewhere>);
        if let Some(day) = day
            && !is_started_elsewhere
        {
            // An error in place of a conclusion has come before the turn.
            let spent_usd = if conclusion.is_err() { Some(0.0) } else { self.recorder.record().cost_usd };
            self.correct_booking(&day, spent_usd).await;
        }
        conclusion
    }

    async fn get_ready(&self, order: &Order, scratch: &TempDir) -> Result<Materials> {
        self.wait_for_place().await?;
        let materials = self.fetch_materials(order, scratch).await?;
        patience::for_brain(self.registry.target, self.registry.printer).await?;
        Ok(Materials { history: self.fetch_history(order).await?, ..materials })
    }

    async fn talk(&self, order: &Order, materials: Materials, signals: &mut Signals) -> Result<Conclusion> {
        let Registry { target, store, printer, .. } = *self.registry;
        let Materials { brief: Brief { prompt, instructions, schema }, packed_folder, folder, input, history } =
            materials;
        let schema = schema.as_deref().map(AnswerSchema::parse).transpose()?;
        stoppable(signals, Some(self.cancel), self.put_start_on_record(&prompt)).await?;

        let options = SessionOptions {
            folder: folder.as_deref(),
            input: input.as_deref(),
            packed_folder,
            role: Some(order.role),
            agent: order.agent.map(|name| AgentChoice { name, usual_role: order.role }),
            ..SessionOptions::new(SessionKind::Unattended(self.job.id.session()))
        };
        let view = SessionView::new(printer);
        let delivery = RunDelivery { registry: self.registry, recorder: self.recorder };
        let services = SessionServices {
            queue_time: Some(MAX_QUEUE_TIME),
            delivery: Some(&delivery),
            ..store.services(target, &view)?
        };
        let talk = Talk {
            mode: Mode::OneTurn { prompt },
            terms: Terms { limits: order.limits, instructions, schema },
            needs_own_sandbox: true,
            history,
            cancel: Some(self.cancel),
            announcer: Announcer::new(target, printer)?,
            recorder: self.recorder,
            printer,
        };
        Ok(talk.run(options, services, signals).await)
    }

    async fn wait_for_place(&self) -> Result<()> {
        if queue::wait_for_place(&self.registry.jobs()?, self.job, self.places, self.registry.printer).await {
            return Ok(());
        }
        Err(LimitReached(format!("it was still queued after {}", duration(MAX_QUEUE_TIME))).into())
    }

    async fn fetch_materials(&self, order: &Order, scratch: &TempDir) -> Result<Materials> {
        match &order.task {
            Task::Schedule { name, prompt, repository, .. } => {
                let brief = Brief { prompt: self.job.prompt_with_input(prompt), ..Brief::default() };
                let Some(repository) = repository else { return Ok(Materials { brief, ..Materials::default() }) };
                // A change set shows the name of its folder.
                let folder = scratch.path().join(name.to_string());
                std::fs::create_dir(&folder)?;
                let commit = repository::clone(repository, &folder).await?;
                self.registry.printer.done(format!("cloned {} at {commit}", repository.url));
                self.recorder.update(|record| record.commit = Some(commit));
                Ok(Materials { brief, folder: Some(folder), ..Materials::default() })
            }
            Task::Parcel { digest } => {
                let place = self.registry.parcel(&self.job.id)?;
                let parcel = patience::with_store(self.registry.printer, async || place.fetch(digest).await).await?;
                let Parcel { brief, workspace, input } = parcel;
                let mut materials = Materials { brief, packed_folder: workspace, ..Materials::default() };
                if let Some(mut input) = input {
                    input.archive.rewind()?;
                    block_in_place(|| tar::Archive::new(input.archive).unpack(scratch)).context("unpack the input")?;
                    materials.input = Some(scratch.path().to_owned());
                }
                Ok(materials)
            }
        }
    }

    async fn fetch_history(&self, order: &Order) -> Result<Option<StoredHistory>> {
        let Registry { store, install, printer, .. } = self.registry;
        let Some(name) = &order.history else { return Ok(None) };
        let fetch = async || StoredHistory::fetch(store, install, name.clone(), &self.job.id).await;
        patience::with_store(printer, fetch).await.map(Some)
    }

    /// Lowers the run's budget to what is left of the day's, if its schedule has one.
    async fn book_money(&self, order: &mut Order) -> Result<Option<Day<'a>>> {
        let Task::Schedule { name, daily_budget: Some(budget), .. } = &order.task else { return Ok(None) };
        let day = Day::at(Timestamp::now(), budget, *name, &self.registry.install, self.registry.bucket()?)?;
        let wanted = order.limits.max_budget_usd.unwrap_or(budget.usd);
        let booked = patience::with_store(self.registry.printer, async || day.book(&self.job.id, wanted).await).await?;
        let used_up = || LimitReached(format!("schedule {name} has used up its ${} for today", budget.usd));
        order.limits.max_budget_usd = Some(booked.ok_or_else(used_up)?);
        Ok(Some(day))
    }

    /// The store must have this before anything is done, or a later pod could do it again.
    async fn put_start_on_record(&self, prompt: &str) -> Result<()> {
        let Registry { install, printer, .. } = self.registry;
        let bucket = self.registry.bucket()?;
        let claim = async || output::claim_start(bucket, install, &self.job.id, self.pod, self.ended_pods).await;
        patience::with_store(printer, claim).await?;
        self.recorder.try_update(|record| {
            record.started = Some(Timestamp::now());
            record.set_prompt(prompt);
        })?;
        self.registry.until_stored().await
    }

    async fn correct_booking(&self, day: &Day<'_>, spent_usd: Option<f64>) {
        let Some(spent) = spent_usd else { return };
        if let Err(error) = day.correct(&self.job.id, spent).await {
            let consequence = error.context("the day's budget counts all that this run was allowed");
            self.registry.printer.warn_of(&consequence);
        }
    }
}
