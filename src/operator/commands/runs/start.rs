//! Starts the Job of a run, for `bh runs start` and for `bh drive --detach`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use serde::Serialize;
use tokio::task::block_in_place;

use super::registry::{Registry, caller_of};
use crate::operator::changes::{ChangeSetStore, PackedFolder, Snapshot, pack_folder, pack_input};
use crate::operator::commands::arguments::WorkspaceArguments;
use crate::operator::commands::talk::Terms;
use crate::operator::folders;
use crate::operator::runs::{Brief, ORDER_FORMAT, Order, Parcel, RunId, RunJob, Task, give_input, give_order};
use crate::operator::session::{PackedElsewhere, Requirements, SessionView, report_packing};
use crate::operator::settings::ScheduleName;
use crate::operator::store::Store;
use crate::operator::target::Target;
use crate::operator::turn::Ending;
use crate::operator::ui::{Failure, Printer};
use crate::shared::agents::AgentName;
use crate::shared::ids::HistoryName;
use crate::shared::input::{self, KIB};
use crate::shared::kube::CallError;
use crate::shared::role::RoleName;
use crate::shared::text::causes;

/// The input travels in an annotation, and those of one Job hold 256 KiB in all.
const MAX_INPUT_BYTES: u64 = 128 * KIB;

#[derive(clap::Args)]
pub struct Start {
    /// The NAME of a table [schedules.NAME]
    name: ScheduleName,
    /// Give the model this text as data, such as an alert. With -, read stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
}

/// A turn that `bh drive` leaves to a Job.
pub struct Detachment<'a> {
    pub prompt: String,
    pub terms: Terms,
    pub role: RoleName,
    pub agent: Option<AgentName>,
    pub history: Option<HistoryName>,
    pub folders: &'a WorkspaceArguments,
}

#[derive(Serialize)]
struct Started<'a> {
    run: &'a RunId,
    job: &'a str,
}

impl Start {
    pub(super) async fn run(self, registry: &Registry<'_>) -> Result<()> {
        let input = self.input.as_deref().map(read_input).transpose()?;
        let jobs = registry.jobs()?;
        let mut job = jobs.of_schedule(self.name).await?;
        jobs.require_same_store(&job)?;
        if let Some(input) = &input {
            give_input(&mut job, input);
        }
        launch(registry, job, &RunId::random(), None).await
    }
}

impl Detachment<'_> {
    pub async fn start(self, target: &Target, store: &Store, printer: &Printer) -> Result<()> {
        let registry = Registry::open(target, store, printer)?;
        let jobs = registry.jobs()?;
        let mut job = jobs.detached_pattern().await?;
        jobs.require_same_store(&job)?;
        let parcel = self.pack(&registry).await?;

        let id = RunId::random();
        let place = registry.parcel(&id)?;
        let storing = printer.spinner("storing the run's files");
        let digest = place.send(parcel).await?;
        drop(storing);
        let order = Order {
            format: ORDER_FORMAT,
            task: Task::Parcel { digest },
            role: self.role,
            agent: self.agent,
            history: self.history,
            limits: self.terms.limits,
            checkpoint_interval: target.settings.checkpoint_interval,
            session_ttl: target.settings.session_ttl,
        };
        give_order(&mut job, &order);
        launch(&registry, job, &id, Some(&self.prompt)).await
    }

    /// What the Job would refuse is refused here, while the user is still there to hear it.
    async fn pack(&self, registry: &Registry<'_>) -> Result<Parcel> {
        let Terms { limits, instructions, schema } = &self.terms;
        let room = Requirements { role: self.role, agent: self.agent, limits: *limits }.check(registry.target).await?;
        let schema = schema.as_ref().map(|schema| schema.text().to_owned());
        let brief = Brief { prompt: self.prompt.clone(), instructions: instructions.clone(), schema };
        let mut parcel = Parcel { brief, ..Parcel::default() };

        let sets = ChangeSetStore::open(&registry.store.folder)?;
        if let Some(folder) = &self.folders.workspace {
            let path = folders::resolve("--workspace", folder)?;
            // An apply that was killed may have left the folder half changed.
            sets.recover_interrupted_applies()?;
            let packed = block_in_place(|| pack_folder(&path, sets.temporary_archive()?, room.workspace_bytes()))?;
            parcel.workspace = Some(PackedElsewhere { path, snapshot: announce(packed, registry.printer) });
        }
        if let Some(folder) = &self.folders.input {
            let path = folders::resolve("--input", folder)?;
            let packed = block_in_place(|| pack_input(&path, sets.temporary_archive()?, room.input_bytes()?))?;
            parcel.input = Some(announce(packed, registry.printer));
        }
        Ok(parcel)
    }
}

fn announce(packed: PackedFolder, printer: &Printer) -> Snapshot {
    report_packing(&packed, &SessionView::new(printer));
    packed.snapshot
}

/// A run whose Job is refused is on record too.
async fn launch(registry: &Registry<'_>, job: Job, id: &RunId, prompt: Option<&str>) -> Result<()> {
    let printer = registry.printer;
    let run = RunJob::named(job, id, &caller_of(registry.target).await?);
    let created = registry.jobs()?.api().create(&run.job).await;
    let mut record = run.record();
    if let Some(prompt) = prompt {
        record.set_prompt(prompt);
    }
    // Without the server's own refusal, the Job may exist after all.
    if let Err(error) = &created
        && error.cause().and_then(CallError::status).is_some_and(|status| status.is_client_error())
    {
        record.end(Ending::Failed, Some(&causes(error)));
    }
    registry.records.add(&record)?;
    registry.store.catch_up().await;
    created.with_context(|| Failure::failed(format!("start run {id}")).hint("bh runs list"))?;

    printer.result(&Started { run: id, job: run.name() }, || id.to_string());
    printer.note(format!("next: bh runs logs --follow {id}, or bh runs wait {id}"));
    Ok(())
}

fn read_input(file: &Path) -> Result<String> {
    let path = if file == "-" { Path::new("/dev/stdin") } else { file };
    input::read_document(path, MAX_INPUT_BYTES)
        .with_context(|| Failure::usage(format!("read the input {}", file.display())))
}
