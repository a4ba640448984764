//! `bh runs show`.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::registry::Registry;
use super::settle::current_record;
use crate::operator::runs::{RunId, RunRecord, Status};
use crate::operator::target::pods;
use crate::operator::ui::{Printer, table};
use crate::shared::kube::Object;
use crate::shared::text::{indent_under, join};

#[derive(Serialize)]
pub struct ShownRun<'a> {
    #[serde(flatten)]
    pub record: &'a RunRecord,
    pub status: Status,
}

pub async fn run(registry: &Registry<'_>, id: &RunId) -> Result<()> {
    let record = current_record(registry, id).await?;
    print(&record, registry.printer);
    if let Some(why) = why_it_has_no_pod(registry, &record).await {
        registry.printer.note(why);
    }
    Ok(())
}

pub fn print(record: &RunRecord, printer: &Printer) {
    let shown = ShownRun::of(record, Timestamp::now());
    printer.result(&shown, || shown.text());
    if let Some(claim) = &record.uncollected_claim {
        printer.note(format!("next: bh changes recover {claim}"));
    } else if let Some(set) = record.change_set.as_ref().map(|set| set.short()) {
        printer.note(format!("next: bh changes show {set}, then in your clone bh changes apply {set} --branch NAME"));
    }
}

/// A run that cannot start has no output to say why. This only adds to the record, so a failure to look is dropped.
pub async fn why_it_has_no_pod(registry: &Registry<'_>, record: &RunRecord) -> Option<String> {
    let job = record.job.as_ref().filter(|_| record.status(Timestamp::now()) == Status::Queued)?;
    let of_job = registry.jobs().ok()?.pods(job).await.ok()?;
    match of_job.iter().find(|pod| pods::is_live(pod)) {
        Some(pod) if pods::phase(pod) == Some("Running") => None,
        Some(pod) => Some(format!("its pod {} is {}", pod.name(), pods::waiting_for(pod))),
        None => {
            Some(format!("it has no pod yet; `kubectl -n {} describe job {job}` says why", registry.target.namespace()))
        }
    }
}

pub fn dollars(usd: f64) -> String {
    format!("${usd:.4}")
}

impl<'a> ShownRun<'a> {
    pub fn of(record: &'a RunRecord, now: Timestamp) -> Self {
        Self { record, status: record.status(now) }
    }

    fn text(&self) -> String {
        let record = self.record;
        let time = |time: Timestamp| format!("{time:.0}");
        let tokens = format!("{} in, {} out", record.tokens.all_input(), record.tokens.output);
        let fields = [
            ("run", Some(record.id.to_string())),
            ("status", Some(<&str>::from(self.status).to_owned())),
            ("caller", Some(record.caller.clone())),
            ("schedule", record.schedule.map(Into::into)),
            ("job", record.job.clone()),
            ("session", record.session.as_ref().map(ToString::to_string)),
            ("role", Some(record.role.into())),
            ("agent", record.agent.map(Into::into)),
            ("history", record.history.as_ref().map(ToString::to_string)),
            ("commit", record.commit.clone()),
            ("started", record.started.map(time)),
            ("ended", record.ended.map(time)),
            ("last heard", (self.status == Status::Lost).then(|| time(record.written))),
            ("denied by", (!record.denied_by.is_empty()).then(|| join(&record.denied_by))),
            ("tokens", (record.tokens.total() > 0).then_some(tokens)),
            ("cost", record.cost_usd.map(dollars)),
            ("change set", record.change_set.as_ref().map(|set| set.short().to_owned())),
            ("uncollected", record.uncollected_claim.as_ref().map(ToString::to_string)),
        ];
        let rows: Vec<_> = fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).collect();

        let mut paragraphs = vec![table(&rows)];
        for (name, text) in [("prompt", &record.prompt), ("answer", &record.answer), ("reason", &record.reason)] {
            // Every line is indented, so that nothing which the model wrote can pass for a field.
            paragraphs.extend(text.as_ref().map(|text| format!("{name}:\n  {}", indent_under("  ", text.trim_end()))));
        }
        paragraphs.join("\n\n")
    }
}
