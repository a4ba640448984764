//! Holds the runs of a schedule to a budget for each day.
//!
//! A run books all that it may spend before it starts, and corrects that to what it has spent. One that crashes thus
//! counts in full. The bookings are apart from the records, so `bh runs prune` gives no money back.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::RunId;
use crate::operator::folders::read_versioned;
use crate::operator::session::InstallFolder;
use crate::operator::settings::{DailyBudget, ScheduleName};
use crate::operator::store::Bucket;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;
/// What is left below this would pay for no model call.
const MIN_USD: f64 = 1e-6;

/// One schedule's bookings on one day.
pub struct Day<'a> {
    bucket: &'a Bucket,
    key: String,
    usd: f64,
}

#[derive(Serialize, Deserialize)]
struct Bookings {
    format: u32,
    usd_by_run: BTreeMap<RunId, f64>,
}

impl<'a> Day<'a> {
    pub fn at(
        time: Timestamp,
        budget: &DailyBudget,
        schedule: ScheduleName,
        install: &InstallFolder,
        bucket: &'a Bucket,
    ) -> Result<Self> {
        let date = time.in_tz(&budget.time_zone).context("find the schedule's time zone")?.date();
        Ok(Self { bucket, key: format!("budgets/{}/{schedule}/{date}.json", install.as_str()), usd: budget.usd })
    }

    /// Returns what the run may spend, which is at most `wanted_usd`. This is `None` if nothing is left.
    pub async fn book(&self, run: &RunId, wanted_usd: f64) -> Result<Option<f64>> {
        self.change(run, |by_others| Some(wanted_usd.min(self.usd - by_others)).filter(|usd| *usd >= MIN_USD)).await
    }

    pub async fn correct(&self, run: &RunId, spent_usd: f64) -> Result<()> {
        self.change(run, |_| Some(spent_usd)).await.map(drop)
    }

    /// `amount` is given what all other runs have booked, and says what this one books.
    async fn change(&self, run: &RunId, amount: impl Fn(f64) -> Option<f64>) -> Result<Option<f64>> {
        let mut booked = None;
        let rebook = |stored: Option<&[u8]>| {
            let mut bookings = match stored {
                Some(stored) => read_versioned(stored, FORMAT, &self.bucket.describe(&self.key))?,
                None => Bookings { format: FORMAT, usd_by_run: BTreeMap::new() },
            };
            bookings.usd_by_run.remove(run);
            booked = amount(bookings.usd_by_run.values().map(|usd| usd.max(0.0)).sum());
            let Some(usd) = booked else { return Ok(None) };
            bookings.usd_by_run.insert(run.clone(), usd);
            Ok(Some(serde_json::to_vec(&bookings)?))
        };
        self.bucket.update(&self.key, MAX_BYTES, rebook).await?;
        Ok(booked)
    }
}
