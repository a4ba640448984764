//! Every tool call passes here: decided by the policy, recorded, carried out, and recorded again.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::pod::journal;
use crate::pod::journal::Writer;
use crate::shared::audit::{AuditRecord, Decision, RecordKind};
use crate::shared::policy::{Engine, Policy, Ruling};
use crate::shared::text::shorten;

pub const DENIED: &str = "Denied by the operator's policy";
/// In place of a rule, for calls that `bh verify` makes itself.
const UNPOLICED: &str = "verify";

struct Open {
    engine: Engine,
    writer: Writer,
}

pub struct Gate {
    session: crate::shared::ids::SessionId,
    policy: String,
    policed: bool,
    open: Mutex<Option<Open>>,
    /// Held from decision to outcome when rules read history, so that parallel calls cannot all pass on the same count.
    turn: tokio::sync::Mutex<()>,
}

/// What the policy and the log may know of a result.
pub struct Done<T> {
    pub result: T,
    pub output: Value,
    pub sizes: Value,
}

/// A call that was allowed. However it ends, its outcome is recorded.
struct Pending<'a> {
    gate: &'a Gate,
    outcome: AuditRecord,
    started: Instant,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        (self.outcome.time, self.outcome.millis) =
            (jiff::Timestamp::now(), Some(self.started.elapsed().as_millis() as u64));
        let recorded = self.gate.with(|open| {
            open.engine.observe(self.outcome.policy_call(), self.outcome.policy_outcome());
            open.writer.write(&self.outcome)
        });
        if let Err(error) = recorded {
            eprintln!("{error:#}");
        }
    }
}

/// A call in the queue. If it is cancelled there, it is still recorded.
struct Waiting<'a>(Option<(&'a Gate, &'a str, &'a Value)>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some((gate, tool, input)) = self.0 {
            gate.refuse(tool, input.clone(), anyhow!("cancelled before its turn"));
        }
    }
}

impl Gate {
    pub fn new(session: &str, policy: &str, policed: bool) -> Self {
        Self {
            session: session.parse().expect("a session's id is valid"),
            policy: policy.into(),
            policed,
            open: Mutex::default(),
            turn: Default::default(),
        }
    }

    /// Parses the policy and replays the session's history, unless that is done.
    fn opened(&self) -> Result<MutexGuard<'_, Option<Open>>> {
        let mut open = self.open.lock().map_err(|_| anyhow!("the policy engine crashed"))?;
        if open.is_none() {
            let mut engine = Engine::new(Policy::parse("the policy", &self.policy)?);
            for record in if engine.reads_history() { journal::history(self.session.as_str())?.0 } else { Vec::new() } {
                match (record.event, record.decision) {
                    (_, Decision::Refuse) => {}
                    (RecordKind::Decision, _) => drop(engine.decide(record.policy_call())),
                    (RecordKind::Outcome, _) => engine.observe(record.policy_call(), record.policy_outcome()),
                }
            }
            *open = Some(Open { engine, writer: Writer::connect()? });
        }
        Ok(open)
    }

    /// Does the slow part ahead of the first call, which reports any error.
    pub fn warm_up(&self) {
        drop(self.opened());
    }

    fn with<T>(&self, work: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        let mut open = self.opened()?;
        let outcome = work(open.as_mut().context("the gate is open")?);
        if outcome.is_err() {
            // The next call starts again from what the log really holds.
            *open = None;
        }
        outcome
    }

    /// Records a call that is turned down before the policy sees it, and returns the error.
    pub fn refuse(&self, tool: &str, input: Value, error: anyhow::Error) -> anyhow::Error {
        let record = AuditRecord {
            rule: "refused".into(),
            error: Some(shorten(&format!("{error:#}"), 300)),
            ..AuditRecord::request(&self.session, &shorten(tool, 64), input)
        };
        self.with(|open| open.writer.write(&record)).err().unwrap_or(error)
    }

    /// A call that cannot be decided or recorded does not run.
    pub async fn pass<T>(&self, tool: &str, input: Value, work: impl Future<Output = Result<Done<T>>>) -> Result<T> {
        let unavailable = || format!("{DENIED}, which cannot be applied");
        let _turn = if self.with(|open| Ok(open.engine.reads_history())).with_context(unavailable)? {
            {
                let mut waiting = Waiting(Some((self, tool, &input)));
                let turn = self.turn.lock().await;
                waiting.0 = None;
                Some(turn)
            }
        } else {
            None
        };
        let mut record = AuditRecord::request(&self.session, tool, input);
        let decided = self.with(|open| {
            let ruling = if self.policed {
                open.engine.decide(record.policy_call())
            } else {
                Ruling { allowed: true, rule: UNPOLICED.into(), reason: String::new() }
            };
            (record.decision, record.rule) =
                (if ruling.allowed { Decision::Allow } else { Decision::Deny }, ruling.rule.clone());
            open.writer.write(&record).map(|()| ruling)
        });
        let Ruling { allowed, rule, reason: why } = decided.with_context(unavailable)?;
        if !allowed {
            bail!("{}", format!("{DENIED} (rule: {rule}). {why}").trim_end());
        }
        let mut pending = Pending {
            gate: self,
            outcome: AuditRecord { event: RecordKind::Outcome, error: Some("cancelled".into()), ..record },
            started: Instant::now(),
        };
        let outcome = &mut pending.outcome;
        match work.await {
            Ok(Done { result, output, sizes }) => {
                outcome.claim =
                    outcome.claim.take().or(output[crate::shared::tools::schema::CLAIM].as_str().map(Into::into));
                (outcome.error, outcome.output, outcome.sizes) = (None, output, sizes);
                Ok(result)
            }
            Err(error) => {
                // Later lines hold what a command printed.
                outcome.error = format!("{error:#}").lines().next().map(|line| shorten(line, 300));
                Err(error)
            }
        }
    }
}

impl Done<Value> {
    pub fn of_sandbox_tool(result: Value) -> Self {
        let pick = |names: &[(&str, &str)]| {
            let found: serde_json::Map<_, _> =
                names.iter().filter_map(|(from, to)| Some(((*to).to_owned(), result.get(from)?.clone()))).collect();
            if found.is_empty() { Value::Null } else { json!(found) }
        };
        let same = |name| (name, name);
        let output = pick(&[same("exit_code"), same(crate::shared::tools::schema::CLAIM), ("exists", "found")]);
        let sizes = pick(
            &["stdout_total_chars", "stderr_total_chars", "bytes_written", "bytes_read", "total_entries"].map(same),
        );
        Self { result, output, sizes }
    }
}
