use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::audit::{subject, verdict};
use crate::operator::ui::Printer;
use crate::operator::ui::table;
use crate::operator::ui::{Exit, Failure};
use crate::shared::audit::{Chains, Decision, Kind};
use crate::shared::policy;
use crate::shared::policy::Engine;
use crate::shared::text::count;

#[derive(clap::Subcommand)]
pub enum Policy {
    /// Validate a policy, offline
    Check { file: PathBuf },
    /// Show what a policy would have decided for the calls in an audit log
    Replay { file: PathBuf, log: PathBuf },
    /// Print the actions and fields that a policy can refer to
    Schema,
    /// Print the default policy, to start from
    Default,
}

fn check(file: &Path, printer: &Printer) -> Result<()> {
    let (_, policy) = policy::Policy::read(file).map_err(|error| Failure {
        exit: if file.is_file() { Exit::Failed } else { Exit::Usage },
        ..Failure::of(&error)
    })?;
    policy.warnings.iter().for_each(|warning| printer.warn(warning));
    let report = json!({"valid": true, "rules": policy.rule_count(), "reads_history": policy.reads_history(), "warnings": policy.warnings});
    let history =
        if policy.reads_history() { "; it reads history, so a session's calls run one at a time" } else { "" };
    printer.result(&report, || format!("{} is valid: {}{history}", file.display(), count(policy.rule_count(), "rule")));
    Ok(())
}

/// A call that is now denied loses its outcome. One that is now allowed has none, since it never ran.
fn replay(file: &Path, log: &Path, printer: &Printer) -> Result<()> {
    let (text, _) = policy::Policy::read(file)?;
    let lines = std::fs::read(log).context(Failure::usage(format!("read {}", log.display())))?;
    let (mut chains, mut engines, mut allowed, mut calls, mut rows) =
        (Chains::default(), HashMap::new(), HashSet::new(), Vec::new(), Vec::new());
    for line in String::from_utf8_lossy(&lines).lines() {
        let Some((record, _)) = chains.read(line).filter(|(record, _)| record.decision != Decision::Refuse) else {
            continue;
        };
        let engine = match engines.get_mut(&record.session) {
            Some(engine) => engine,
            None => engines.entry(record.session.clone()).or_insert(Engine::new(policy::Policy::parse("", &text)?)),
        };
        if record.event == Kind::Outcome {
            allowed.remove(&record.call).then(|| engine.observe(&record));
            continue;
        }
        let started = std::time::Instant::now();
        let ruling = engine.decide(&record);
        let (micros, now) =
            (started.elapsed().as_micros(), if ruling.allowed { Decision::Allow } else { Decision::Deny });
        allowed.extend(ruling.allowed.then(|| record.call.clone()));
        let change = if now == record.decision { String::new() } else { format!("(was {})", verdict(record.decision)) };
        rows.push(vec![
            record.seq.to_string(),
            verdict(now).into(),
            change,
            ruling.rule.clone(),
            record.tool.clone(),
            subject(&record),
        ]);
        calls.push(json!({"session": record.session, "seq": record.seq, "tool": record.tool, "input": record.input, "recorded": record.decision, "decision": now, "rule": ruling.rule, "micros": micros}));
    }
    if chains.tips.is_empty() && chains.faults.is_empty() {
        bail!(Failure::usage(format!("{} holds no audit line", log.display())).hint("bh audit --output json > FILE"));
    }
    let changed = calls.iter().filter(|call| call["recorded"] != call["decision"]).count();
    printer.result(&json!({"calls": calls, "changed": changed}), || table(&rows));
    printer.note(format!("{changed} of {} would be decided differently", count(calls.len(), "call")));
    chains.partial.iter().for_each(|session| {
        printer.warn(format!("the start of session {session} is missing, so its history is incomplete"))
    });
    match chains.faults.first() {
        Some(fault) => bail!(Failure::failed(format!("the log cannot be trusted: {fault}"))),
        None => Ok(()),
    }
}

impl Policy {
    pub fn run(self, printer: &Printer) -> Result<()> {
        match self {
            Self::Check { file } => check(&file, printer),
            Self::Replay { file, log } => replay(&file, &log, printer),
            Self::Schema => {
                printer.data(policy::Policy::schema().trim_end());
                Ok(())
            }
            Self::Default => {
                printer.data(policy::DEFAULT.trim_end());
                Ok(())
            }
        }
    }
}
