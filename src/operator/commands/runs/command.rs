//! The subcommands of `bh runs`.

use std::time::Duration;

use anyhow::Result;

use super::list::List;
use super::prune::Prune;
use super::registry::Registry;
use super::start::Start;
use super::work::Work;
use super::{cancel, follow, show};
use crate::operator::commands::arguments::parse_duration;
use crate::operator::commands::context::Context;
use crate::operator::runs::RunId;
use crate::operator::store::Store;
use crate::shared::signals::Signals;

#[derive(clap::Subcommand)]
pub enum Runs {
    #[command(flatten)]
    OnRecord(OnRecord),
    /// Carry out the order of a Job, in that Job's pod
    #[command(hide = true)]
    Work(Work),
}

#[derive(clap::Subcommand)]
pub enum OnRecord {
    /// List the newest runs, with their cost by caller and by day
    List(List),
    /// Show the record of a run
    Show {
        /// The id that `bh runs list` shows
        id: RunId,
    },
    /// Print what a run in the cluster would have shown on a terminal
    Logs {
        /// The id that `bh runs list` shows
        id: RunId,
        /// Keep printing until the run has ended
        #[arg(long, short)]
        follow: bool,
    },
    /// Wait until a run has ended, and show its record. Exits with 1 unless it has succeeded
    Wait {
        /// The id that `bh runs list` shows
        id: RunId,
        /// Exit with 3 after this long. The run goes on
        #[arg(long, default_value = "12h", value_parser = parse_duration, value_name = "TIME")]
        timeout: Duration,
    },
    /// Stop a run in the cluster, which first stores its work
    Cancel {
        /// The id that `bh runs list` shows
        id: RunId,
    },
    /// Run a schedule of bh.toml now, and print the run's id
    Start(Start),
    /// Delete the records and the output of old runs. Their change sets and audit logs stay
    Prune(Prune),
}

impl Runs {
    pub(in crate::operator::commands) async fn run(self, context: &Context, signals: &mut Signals) -> Result<()> {
        match self {
            Self::OnRecord(command) => signals.interrupt(Box::pin(command.run(context))).await,
            Self::Work(work) => Box::pin(work.run(context, signals)).await,
        }
    }
}

impl OnRecord {
    async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        let target = context.target().await?;
        let store = Store::open(target.settings.store.as_ref(), printer).await?;
        if store.has_unsent_records()? {
            store.catch_up().await;
        }
        let registry = Registry::open(&target, &store, printer)?;
        match self {
            Self::List(list) => list.run(&registry).await,
            Self::Show { id } => show::run(&registry, &id).await,
            Self::Logs { id, follow } => follow::logs(&registry, &id, follow).await,
            Self::Wait { id, timeout } => follow::wait(&registry, &id, timeout).await,
            Self::Cancel { id } => cancel::run(&registry, &id).await,
            Self::Start(start) => start.run(&registry).await,
            Self::Prune(prune) => prune.run(&registry).await,
        }
    }
}
