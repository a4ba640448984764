//! `bh audit`: shows the record of tool calls, and checks its hash chains.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use jiff::Timestamp;

use super::arguments::parse_duration;
use super::context::Context;
use crate::operator::audit::{BrainLog, Coverage, Filter, LogFiles, describe};
use crate::operator::session::audit_log;
use crate::operator::store::Store;
use crate::operator::target::brain_pod;
use crate::operator::ui::{Failure, Printer};
use crate::shared::audit::{AuditLine, ChainVerifier};
use crate::shared::text::{count, terminal_safe_json};

const FETCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Audit {
    /// Read the stored copy, not the brain's log: the sessions that this machine drove, or with STORE the team's
    #[arg(long, visible_alias = "stored")]
    local: bool,
    /// Read a saved log
    #[arg(long, conflicts_with = "local", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Only this session, by name or id
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only calls that were denied or refused
    #[arg(long)]
    denied: bool,
    /// Only the last stretch of time, such as 15m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    since: Option<Duration>,
    /// Keep printing new lines
    #[arg(long, short)]
    follow: bool,
    /// Print nothing but whether every chain is whole from its first line
    #[arg(long, conflicts_with = "follow")]
    check: bool,
}

impl Audit {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        let filter = self.filter();
        let mut chains = ChainVerifier::default();
        let mut on_line = |log_line: &str| {
            // Every line is checked, even one that the filter hides.
            let Some(line) = check_line(&mut chains, log_line, printer) else { return };
            if !self.check && filter.includes(&line.record, Timestamp::now()) {
                print_line(&line, printer);
            }
        };
        let mut coverage = None;
        let store_settings = if self.local { context.store_settings()? } else { None };
        let store = Store::open_caught_up(store_settings.as_ref(), printer).await?;
        store.fetch_audit_logs().await?;
        match self.log_files(&store)? {
            Some(files) if self.follow => tokio::select! {
                failed = files.follow(on_line) => failed?,
                never = keep_fetching(&store, printer) => match never {},
            },
            Some(files) => files.read(on_line)?,
            None => {
                let target = context.target().await?;
                let pod = brain_pod::find(target.kube()?, target.namespace()).await?;
                let log = BrainLog::read(target.kube()?, &pod, target.settings.wait_timeout).await?;
                for line in &log.lines {
                    on_line(line);
                }
                report_coverage(&log.coverage, printer);
                if self.follow {
                    log.follow(on_line).await?;
                }
                coverage = Some(log.coverage);
            }
        }
        self.report_chains(&chains, coverage.as_ref(), &filter, printer)
    }

    fn filter(&self) -> Filter {
        Filter { session: self.session.clone(), tool: self.tool.clone(), only_denied: self.denied, max_age: self.since }
    }

    /// The files to read in place of the brain's log, if the user asked for any.
    fn log_files(&self, store: &Store) -> Result<Option<LogFiles>> {
        if self.local {
            return Ok(Some(LogFiles::Folder(audit_log::folder(&store.folder)?)));
        }
        Ok(self.file.clone().map(LogFiles::File))
    }

    /// A broken chain always fails. With `--check`, so does a log that proves too little.
    fn report_chains(
        &self,
        chains: &ChainVerifier,
        coverage: Option<&Coverage>,
        filter: &Filter,
        printer: &Printer,
    ) -> Result<()> {
        if !chains.faults.is_empty() {
            bail!(Failure::failed(format!("the chain is broken in {}", count(chains.faults.len(), "place"))));
        }

        let sessions = chains.heads.keys().filter(|id| filter.includes_session(id)).count();
        if sessions == 0 {
            let of_session = self.session.as_ref().map(|name| format!(" of session {name}")).unwrap_or_default();
            if self.check {
                bail!(Failure::undetermined(format!("there is no audit line{of_session} to check")));
            }
            printer.note(format!("there are no audit lines{of_session}"));
            return Ok(());
        }

        let unfinished = chains.unfinished.iter().filter(|call| filter.includes_session(&call.session)).count();
        if unfinished > 0 {
            let calls = count(unfinished, "call");
            printer
                .warn(format!("there is no outcome of {calls}: still running, or cut off with the brain or the log"));
        }

        let incomplete = chains.missing_start.iter().filter(|id| filter.includes_session(id)).join(", ");
        if !incomplete.is_empty() {
            return self.report_missing(format!("the first lines are missing for: {incomplete}"), printer);
        }
        // A chain cannot show that its end or a whole session is missing, so the message says how far it reaches.
        let reach = match coverage {
            None if self.local => "as far as the stored copy goes".to_owned(),
            None => "as far as this file goes".to_owned(),
            Some(Coverage::Since(start) | Coverage::ToolCallsSince(start)) => {
                format!("in a record that starts at {start:.0}")
            }
            Some(Coverage::LogOnly(_)) => return self.report_missing("whole sessions may be missing".into(), printer),
        };
        printer.done(format!("the chain is whole in {}, {reach}", count(sessions, "session")));
        Ok(())
    }

    fn report_missing(&self, missing: String, printer: &Printer) -> Result<()> {
        if self.check {
            let elsewhere = if self.local { "bh audit --check" } else { "bh audit --local --check" };
            bail!(Failure::undetermined(missing).hint(elsewhere));
        }
        printer.warn(format!("{missing}; the rest of the chain is whole"));
        Ok(())
    }
}

async fn keep_fetching(store: &Store, printer: &Printer) -> Infallible {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(FETCH_INTERVAL).await;
        let fetched = store.fetch_audit_logs().await;
        if !was_failing && let Err(error) = &fetched {
            printer.warn_of(error);
        }
        was_failing = fetched.is_err();
    }
}

/// Tells the user which calls the brain may lack.
fn report_coverage(coverage: &Coverage, printer: &Printer) {
    match coverage {
        Coverage::Since(start) | Coverage::ToolCallsSince(start) => printer.note(format!(
            "any call before {start:.0} may be missing from this brain; \
             `bh audit --local` has the sessions that this machine drove"
        )),
        Coverage::LogOnly(why) => printer.warn(format!(
            "the brain's journal cannot be read, so any call before the last restart or rotation of its log \
             is missing: {why}"
        )),
    }
    if let Coverage::ToolCallsSince(_) = coverage {
        printer.warn("this brain is of an earlier release, and does not record `bh run`; `bh setup` replaces it");
    }
}

/// Warns of a fault as soon as it is found, since a log that is followed has no end to wait for.
fn check_line<'a>(chains: &mut ChainVerifier, log_line: &'a str, printer: &Printer) -> Option<AuditLine<'a>> {
    let known_faults = chains.faults.len();
    let line = chains.read(log_line);
    for fault in &chains.faults[known_faults..] {
        printer.warn(fault);
    }
    line
}

fn print_line(line: &AuditLine<'_>, printer: &Printer) {
    if printer.is_json() {
        // The line goes out as it was written, so that its hash can be checked again.
        printer.styled_data(terminal_safe_json(line.text));
    } else if let Some(text) = describe(&line.record) {
        printer.styled_data(text);
    }
}
