//! `bh runs list`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::registry::Registry;
use super::settle::compare_with_jobs;
use super::show::{ShownRun, dollars};
use crate::operator::commands::arguments::parse_duration;
use crate::operator::runs::{RunRecord, Total, Totals};
use crate::operator::ui::table;
use crate::shared::text::{count, one_line, shorten};

const DEFAULT_LIMIT: usize = 20;
const MAX_PROMPT_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct List {
    /// List every run of the last stretch of time, such as 24h or 30d
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    since: Option<Duration>,
    /// List at most this many. Without --since, 20
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    limit: Option<u32>,
}

#[derive(Serialize)]
struct Listing<'a> {
    runs: Vec<ShownRun<'a>>,
    /// The totals are those of the runs that are listed.
    totals: Totals,
    /// The limit has left older runs out.
    is_cut: bool,
}

impl List {
    pub(super) async fn run(self, registry: &Registry<'_>) -> Result<()> {
        let printer = registry.printer;
        let since = self.since.map_or(Timestamp::MIN, |age| Timestamp::now() - age);
        let limit = match (self.limit, self.since) {
            (Some(limit), _) => limit as usize,
            (None, Some(_)) => usize::MAX,
            (None, None) => DEFAULT_LIMIT,
        };
        let mut ids = registry.records.newest(limit.saturating_add(1), since).await?;
        let first_left_out = ids.get(limit).cloned();
        ids.truncate(limit);
        let mut records = registry.records.read_each(&ids, |error| printer.warn_of(&error)).await?;
        let oldest = first_left_out.as_ref().map_or(since, |id| id.time());
        compare_with_jobs(registry, &mut records, |job| job.id.time() >= oldest).await?;
        records.sort_by_key(|record| Reverse(record.id.clone()));
        let is_cut = first_left_out.is_some() || records.len() > limit;
        records.truncate(limit);

        let now = Timestamp::now();
        let runs = records.iter().map(|record| ShownRun::of(record, now)).collect();
        let listing = Listing { runs, totals: Totals::of(&records), is_cut };
        printer.result(&listing, || listing.text());
        if is_cut {
            printer.note("older runs are in neither the list nor the totals; `bh runs list --since 30d` has more");
        }
        Ok(())
    }
}

impl Listing<'_> {
    fn text(&self) -> String {
        if self.runs.is_empty() {
            return "no runs are on record".into();
        }
        let mut rows = vec![["ID", "STATUS", "CALLER", "COST", "CHANGES", "PROMPT"].map(String::from)];
        for ShownRun { record, status } in &self.runs {
            rows.push([
                record.id.to_string(),
                <&str>::from(*status).to_owned(),
                record.caller.clone(),
                record.cost_usd.map(dollars).unwrap_or_default(),
                record.change_set.as_ref().map(|id| id.short().to_owned()).unwrap_or_default(),
                start_of_prompt(record),
            ]);
        }
        [table(&rows), totals("CALLER", &self.totals.by_caller), totals("DAY (UTC)", &self.totals.by_day)].join("\n\n")
    }
}

fn start_of_prompt(record: &RunRecord) -> String {
    match (&record.prompt, &record.job) {
        (Some(prompt), _) => shorten(&one_line(prompt.trim().lines().next().unwrap_or_default()), MAX_PROMPT_CHARS),
        (None, None) => "(a chat)".into(),
        (None, Some(_)) => String::new(),
    }
}

fn totals(heading: &str, totals: &BTreeMap<impl ToString, Total>) -> String {
    let mut rows = vec![[heading, "RUNS", "COST"].map(String::from)];
    for (name, Total { runs, cost_usd, runs_without_cost }) in totals {
        let mut cost = dollars(*cost_usd);
        if *runs_without_cost > 0 {
            cost += &format!(", and {} of unknown cost", count(*runs_without_cost, "run"));
        }
        rows.push([name.to_string(), runs.to_string(), cost]);
    }
    table(&rows)
}
