//! Adds up what runs have cost. The fields are part of `--output json`.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::record::RunRecord;

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub by_caller: BTreeMap<String, Total>,
    /// The days are those of UTC, so that the whole team sees the same.
    pub by_day: BTreeMap<Date, Total>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Total {
    pub runs: usize,
    pub cost_usd: f64,
    /// These runs have started, and have not said what they cost. It is missing from the sum.
    pub runs_without_cost: usize,
}

impl Totals {
    pub fn of(records: &[RunRecord]) -> Self {
        let mut totals = Self::default();
        for record in records {
            totals.by_caller.entry(record.caller.clone()).or_default().add(record);
            totals.by_day.entry(TimeZone::UTC.to_datetime(record.id.time()).date()).or_default().add(record);
        }
        totals
    }
}

impl Total {
    fn add(&mut self, record: &RunRecord) {
        self.runs += 1;
        match record.cost_usd {
            Some(usd) => self.cost_usd += usd,
            None => self.runs_without_cost += usize::from(record.started.is_some()),
        }
    }
}
