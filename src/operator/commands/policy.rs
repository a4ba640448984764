//! `bh policy`: checks a tool policy, or tries it on an audit log. It needs no cluster.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;

use super::context::Context;
use crate::operator::audit::{LogFiles, Replay, ReplayedCall};
use crate::operator::ui::{Exit, Failure, Printer, table};
use crate::shared::audit::{ChainVerifier, Decision};
use crate::shared::mcp_servers::McpServers;
use crate::shared::policy::{self, Policy, PolicyError};
use crate::shared::role::RoleName;
use crate::shared::text::count;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Validate a policy, offline
    Check { file: PathBuf },
    /// Show what a policy would have decided for the calls in an audit log
    Replay {
        file: PathBuf,
        log: PathBuf,
        /// Only the calls of this role
        #[arg(long, value_name = "NAME")]
        role: Option<RoleName>,
    },
    /// Print the actions and fields that a policy can refer to
    Schema,
    /// Print the default policy, to start from
    Default,
}

#[derive(Serialize)]
struct CheckReport {
    valid: bool,
    rules: usize,
    reads_history: bool,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ReplayReport<'a> {
    calls: &'a [ReplayedCall],
    changed: usize,
}

impl PolicyCommand {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        match self {
            Self::Check { file } => check(&file, &context.mcp_servers()?, printer)?,
            Self::Replay { file, log, role } => replay(&file, &context.mcp_servers()?, &log, role, printer)?,
            Self::Schema => printer.data(policy::schema::current(&context.mcp_servers()?).trim_end()),
            Self::Default => printer.data(policy::DEFAULT.trim_end()),
        }
        Ok(())
    }
}

fn check(file: &Path, servers: &McpServers, printer: &Printer) -> Result<()> {
    let policy = Policy::read(file, servers).map_err(|error| {
        // To other commands an invalid policy is a bad setting. Here it is the answer to the user's question.
        let exit = if matches!(error, PolicyError::Read { .. }) { Exit::Usage } else { Exit::Failed };
        Failure { exit, ..Failure::of(&error.into()) }
    })?;
    let warnings = [policy.warnings.clone(), policy.lint(&file.display().to_string())].concat();
    for warning in &warnings {
        printer.warn(warning);
    }

    let report = CheckReport {
        valid: true,
        rules: policy.rule_count(),
        reads_history: policy.reads_history(),
        warnings: warnings.iter().map(ToString::to_string).collect(),
    };
    let history =
        if report.reads_history { "; it reads history, so a session's tool calls run one at a time" } else { "" };
    printer.result(&report, || format!("{} is valid: {}{history}", file.display(), count(report.rules, "rule")));
    Ok(())
}

fn replay(file: &Path, servers: &McpServers, log_file: &Path, role: Option<RoleName>, printer: &Printer) -> Result<()> {
    let policy = Policy::read(file, servers)?;
    let log = LogFiles::File(log_file.to_owned());
    let Replay { calls, chains, incomplete_calls } = Replay::run(&policy, servers, &log, role)?;
    if chains.heads.is_empty() && chains.faults.is_empty() {
        let empty = Failure::usage(format!("{} holds no audit line", log_file.display()));
        bail!(empty.hint("bh audit --output json > FILE"));
    }

    let changed = calls.iter().filter(|call| call.is_changed()).count();
    printer.result(&ReplayReport { calls: &calls, changed }, || table(&calls.iter().map(row).collect::<Vec<_>>()));
    printer.note(format!("{changed} of {} would be decided differently", count(calls.len(), "call")));
    if !calls.iter().map(|call| call.role).all_equal() {
        printer.warn("these calls are of several roles; if this policy is only one role's, pass --role");
    }
    if incomplete_calls > 0 {
        printer
            .warn(format!("the log lacks a part of the input of {}, left out here", count(incomplete_calls, "call")));
    }
    if policy.reads_history() && calls.iter().any(|call| call.is_changed() && call.decision == Decision::Allow) {
        printer.warn("a call that is now allowed never ran, so the rules about history did not see its outcome");
    }
    report_chains(&chains, printer)
}

fn row(call: &ReplayedCall) -> [String; 6] {
    let change = if call.is_changed() { format!("(was {})", call.recorded) } else { String::new() };
    [
        call.seq.to_string(),
        call.decision.to_string(),
        change,
        call.rule.clone(),
        call.tool.clone(),
        call.subject.clone(),
    ]
}

fn report_chains(chains: &ChainVerifier, printer: &Printer) -> Result<()> {
    for session in &chains.missing_start {
        printer.warn(format!("the start of session {session} is missing, so its history is incomplete"));
    }
    if let Some(fault) = chains.faults.first() {
        bail!(Failure::failed(format!("the log cannot be trusted: {fault}")));
    }
    Ok(())
}
