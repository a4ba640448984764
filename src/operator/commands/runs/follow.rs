//! `bh runs logs` and `bh runs wait`, which follow a run to its end.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::registry::Registry;
use super::settle::{JobNotHere, Look, current_record, look_at, warn_of_doubts};
use super::{patience, show};
use crate::operator::runs::{RunId, RunRecord, Status, output};
use crate::operator::turn::Ending;
use crate::operator::ui::{CopiedEvent, Failure, Printer};
use crate::shared::text::{duration, terminal_safe_json};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A pod that has not started after this long is probably stuck.
const USUAL_START_TIME: Duration = Duration::from_secs(30);

pub async fn logs(registry: &Registry<'_>, id: &RunId, follow: bool) -> Result<()> {
    let printer = registry.printer;
    let record = current_record(registry, id).await?;
    if record.job.is_none() {
        let calls = record.session.map(|session| format!("bh audit --stored --session {session} shows its calls"));
        let failure = Failure::usage(format!("run {id} was attended, so only its own terminal has had its output"));
        bail!(Failure { hint: calls, ..failure });
    }
    let mut output = output::Reader::new(registry.bucket()?, &registry.install, id);
    let mut print_new = async || {
        for event in output.new_events().await? {
            print_event(&event, printer);
        }
        Ok(())
    };
    if !follow {
        print_new().await?;
        print_answer(&record, printer);
        return Ok(());
    }
    let ended = tokio::select! {
        ended = until_ended(registry, id, print_new) => ended?,
        () = printer.stdout().failed() => return Ok(()),
    };
    print_answer(&ended, printer);
    printer.note(format!("run {id}: {}", status_of(&ended)));
    Ok(())
}

pub async fn wait(registry: &Registry<'_>, id: &RunId, limit: Duration) -> Result<()> {
    let record = wait_for_end(registry, id, limit).await?;
    show::print(&record, registry.printer);
    match record.outcome {
        Some(Ending::Succeeded) => Ok(()),
        Some(ending) => bail!(Failure::failed(format!("run {id} has ended with the outcome {}", ending.as_str()))),
        None => bail!(Failure::undetermined(format!("run {id} has gone silent, and nobody has seen how it ended"))),
    }
}

pub async fn wait_for_end(registry: &Registry<'_>, id: &RunId, limit: Duration) -> Result<RunRecord> {
    let _waiting = registry.printer.spinner(format!("waiting for run {id}"));
    let Ok(ended) = timeout(limit, until_ended(registry, id, async || Ok(()))).await else {
        let message = format!("run {id} has not ended after {}", duration(limit));
        bail!(Failure::undetermined(message).hint(format!("bh runs show {id}")));
    };
    ended
}

/// `after_each_look` is called after the record is read, so its last call sees all that the run has stored.
async fn until_ended(
    registry: &Registry<'_>,
    id: &RunId,
    mut after_each_look: impl AsyncFnMut() -> Result<()>,
) -> Result<RunRecord> {
    let mut explain_at = Some(Instant::now() + USUAL_START_TIME);
    let mut was_in_doubt = false;
    loop {
        let Look { record, doubts } =
            patience::with_store(registry.printer, async || look_at(registry, id).await).await?;
        after_each_look().await?;
        if let Some(lasting) = doubts.iter().find(|doubt| doubt.is::<JobNotHere>()) {
            bail!(Failure::undetermined(Failure::of(lasting).message));
        }
        if !was_in_doubt {
            warn_of_doubts(&doubts, registry.printer);
        }
        was_in_doubt = !doubts.is_empty();
        if !matches!(record.status(Timestamp::now()), Status::Queued | Status::Running) {
            return Ok(record);
        }
        if explain_at.take_if(|time| Instant::now() >= *time).is_some()
            && let Some(why) = show::why_it_has_no_pod(registry, &record).await
        {
            registry.printer.warn(format!("run {id} has not started: {why}"));
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn print_event(event: &CopiedEvent, printer: &Printer) {
    if printer.is_json() {
        printer.styled_data(terminal_safe_json(&serde_json::to_string(event).expect("an event is plain data")));
    } else {
        printer.data(&event.text);
    }
}

/// The answer is no event, so only the record has it.
fn print_answer(record: &RunRecord, printer: &Printer) {
    if let Some(answer) = &record.answer
        && !printer.is_json()
    {
        printer.data(answer);
    }
}

pub fn status_of(record: &RunRecord) -> &'static str {
    record.status(Timestamp::now()).into()
}
