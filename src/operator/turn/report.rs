//! Judges a turn that has ended, and says what it did and cost.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::answer_schema::AnswerSchema;
use super::hints;
use super::transcript::{RecordedCall, Transcript};
use crate::operator::ui::Failure;
use crate::shared::link::agent::{AgentOutcome, AgentResult, Cost, Tokens};
use crate::shared::link::jobs::AgentExit;
use crate::shared::text::count;

/// How an attempt has ended. The names are stored, and part of `--output json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Succeeded,
    /// The model has declined, or the policy or a person has denied one of its calls.
    Refused,
    /// Time, turns, tokens or money ran out.
    Limit,
    /// Something reported an error.
    Failed,
    /// A process, a pod or a node went away.
    Crashed,
    Cancelled,
}

/// A limit has stopped a run before its turn.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LimitReached(pub String);

/// Why the operator's side interrupts the agent.
#[derive(Debug)]
pub struct Stop {
    pub ending: Ending,
    pub failure: Failure,
}

impl Ending {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Refused => "refused",
            Self::Limit => "limit",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Stop {
    pub fn interrupted() -> Self {
        Self { ending: Ending::Cancelled, failure: Failure::interrupted() }
    }
}

#[derive(Debug)]
pub struct TurnReport {
    pub ending: Ending,
    /// The agent's answer, or why it gave none.
    pub outcome: Result<String, Failure>,
    /// The answer as JSON, once it has been seen to fit the user's schema.
    pub structured_answer: Option<Value>,
    /// An answer that does not fit the user's schema. It has been paid for, so it is not thrown away.
    pub unfit_answer: Option<String>,
    pub duration: Duration,
    pub tokens: Tokens,
    /// `None` when the agent ended without saying, or has no prices.
    pub cost: Option<Cost>,
    pub tool_calls: Vec<RecordedCall>,
}

/// A report's fields in `--output json`.
#[derive(Serialize)]
struct ReportJson<'a> {
    ok: bool,
    answer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_answer: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unfit_answer: Option<&'a str>,
    error: Option<&'a str>,
    seconds: f64,
    tokens: Tokens,
    cost_usd: Option<f64>,
    tool_calls: &'a [RecordedCall],
}

impl TurnReport {
    /// `stopped_by` is the reason for which the operator's side interrupted the agent, if it did.
    pub(super) fn new(transcript: Transcript, exit: &AgentExit, stopped_by: Option<Stop>, duration: Duration) -> Self {
        let result = transcript.result.as_ref();
        let ending = stopped_by.as_ref().map_or_else(|| ending(result, exit), |stop| stop.ending);
        let outcome = match stopped_by {
            Some(stop) => Err(stop.failure),
            None => judge(result.map(|result| &result.outcome), exit),
        };
        Self {
            ending,
            outcome,
            structured_answer: None,
            unfit_answer: None,
            duration,
            tokens: result.map(|result| result.tokens).unwrap_or_default(),
            cost: result.and_then(AgentResult::cost),
            tool_calls: transcript.calls,
        }
    }

    /// Fails a turn whose answer does not fit the schema.
    pub fn require(&mut self, schema: &AnswerSchema) {
        let Ok(answer) = &self.outcome else { return };
        match schema.check(answer) {
            Ok(value) => self.structured_answer = Some(value),
            Err(failure) => {
                self.ending = Ending::Failed;
                self.unfit_answer = std::mem::replace(&mut self.outcome, Err(failure)).ok();
            }
        }
    }

    pub fn summary(&self) -> String {
        let tokens = format!("{} tokens in, {} out", self.tokens.all_input(), self.tokens.output);
        let spent = match self.cost {
            Some(cost) => format!("{tokens} · ${:.4}", cost.usd()),
            None if self.tokens.total() > 0 => tokens,
            None => "cost not reported".to_owned(),
        };
        format!("{:.1}s · {} · {spent}", self.duration.as_secs_f64(), count(self.tool_calls.len(), "tool call"))
    }
}

impl Serialize for TurnReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = ReportJson {
            ok: self.outcome.is_ok(),
            answer: self.outcome.as_deref().ok(),
            structured_answer: self.structured_answer.as_ref(),
            unfit_answer: self.unfit_answer.as_deref(),
            error: self.outcome.as_ref().err().map(|failure| failure.message.as_str()),
            seconds: self.duration.as_secs_f64(),
            tokens: self.tokens,
            cost_usd: self.cost.map(Cost::usd),
            tool_calls: &self.tool_calls,
        };
        json.serialize(serializer)
    }
}

fn ending(result: Option<&AgentResult>, exit: &AgentExit) -> Ending {
    let Some(result) = result else { return Ending::Crashed };
    match result.outcome {
        _ if result.is_refusal => Ending::Refused,
        AgentOutcome::Answered(_) if exit.exit_code == Some(0) => Ending::Succeeded,
        AgentOutcome::Answered(_) => Ending::Crashed,
        AgentOutcome::OutOfTurns | AgentOutcome::OutOfBudget | AgentOutcome::OutOfTokens => Ending::Limit,
        AgentOutcome::Failed(_) | AgentOutcome::FailedInSandbox(_) => Ending::Failed,
    }
}

fn judge(outcome: Option<&AgentOutcome>, exit: &AgentExit) -> Result<String, Failure> {
    match outcome {
        Some(AgentOutcome::Answered(answer)) if exit.exit_code == Some(0) => Ok(answer.clone()),
        Some(AgentOutcome::Answered(answer)) => {
            Err(abnormal_end(&format!("the agent answered \"{answer}\", but then failed"), exit))
        }
        Some(AgentOutcome::Failed(text)) if text.is_empty() => {
            Err(abnormal_end("the agent failed and gave no reason", exit))
        }
        Some(AgentOutcome::Failed(text)) => {
            let hint = hints::for_error(text).map(str::to_owned);
            Err(Failure { hint, ..Failure::failed(format!("the agent failed: {text}")) })
        }
        Some(AgentOutcome::FailedInSandbox(text)) => Err(Failure::failed(format!("the agent failed: {text}"))),
        Some(AgentOutcome::OutOfTurns) => Err(Failure::failed("the agent used up its turns").hint("raise --max-turns")),
        Some(AgentOutcome::OutOfBudget) => {
            Err(Failure::failed("the agent used up its budget").hint("raise --max-budget-usd"))
        }
        Some(AgentOutcome::OutOfTokens) => {
            Err(Failure::failed("the agent used up its tokens").hint("raise --max-tokens"))
        }
        None => Err(abnormal_end("the agent ended without a result", exit)),
    }
}

fn abnormal_end(what: &str, exit: &AgentExit) -> Failure {
    let ending = match exit.exit_code {
        Some(code) => format!("exit code {code}"),
        None => "killed by a signal".to_owned(),
    };
    let last_words = if exit.stderr.is_empty() { String::new() } else { format!(": {}", exit.stderr) };
    let hint = match exit.exit_code {
        Some(_) => "bh logs",
        None => "if the brain ran out of memory, raise BRAIN_MEMORY_LIMIT and run `bh setup`",
    };
    Failure::failed(format!("{what} ({ending}){last_words}")).hint(hint)
}
