//! Decides the calls of one session, in order. The live gate and `bh policy replay` use the same engine.

use std::collections::HashMap;
use std::time::Duration;

use dogwood_language::{Authorizer, DogwoodRuleRef, Event, EventBuilder, TemporalEngine, Value};
use itertools::Itertools;

use super::approval::{self, MarkedRules};
use super::call::{PolicyCall, PolicyOutcome};
use super::history::History;
use super::parse::Policy;
use super::stack::with_room;

/// Stands in for a rule's name when a rule could not be evaluated.
pub const EVALUATION_ERROR: &str = "evaluation-error";
/// Stands in for a rule's name when no rule permits the call.
pub const NO_RULE: &str = "default-deny";

/// The policy's answer to one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub allowed: bool,
    /// The `@id` of the rule that decided.
    pub rule: String,
    /// The rule's `@description`, or why no rule could decide.
    pub reason: String,
    /// The call is not allowed, unless a person approves it within this time.
    pub approval_wait: Option<Duration>,
}

impl Ruling {
    pub fn allow(rule: &str) -> Self {
        Self { allowed: true, ..Self::deny(rule, "") }
    }

    /// One answer lifts all these rules, so the person is shown them all.
    fn awaiting_approval(labels: &[&RuleLabel]) -> Self {
        let names = labels.iter().map(|label| &label.name).join(", ");
        let reasons = labels.iter().map(|label| &label.description).filter(|text| !text.is_empty()).join(" ");
        Self {
            approval_wait: labels.iter().filter_map(|label| label.approval_wait).min(),
            ..Self::deny(&names, &reasons)
        }
    }

    fn deny(rule: &str, reason: &str) -> Self {
        Self { allowed: false, rule: rule.to_owned(), reason: reason.to_owned(), approval_wait: None }
    }
}

/// How a ruling refers to a rule.
pub(super) struct RuleLabel {
    pub name: String,
    description: String,
    approval_wait: Option<Duration>,
}

impl RuleLabel {
    pub fn of(policy: &Policy, rule: &DogwoodRuleRef) -> Self {
        let mut lowered_rules = policy.rules.as_cedar().policies();
        let lowered = lowered_rules.find(|lowered| AsRef::<str>::as_ref(lowered.id()) == rule.cedar_policy_id);
        let annotation = |key| lowered.and_then(|lowered| lowered.annotation(key)).map(str::to_owned);
        Self {
            name: annotation("id").unwrap_or_else(|| format!("rule {}", rule.rule_index + 1)),
            description: annotation("description").unwrap_or_default(),
            approval_wait: annotation(approval::MARK).as_deref().and_then(approval::wait_of),
        }
    }
}

/// A policy, with the history of one session.
pub struct Engine {
    authorizer: Authorizer,
    /// The label of each rule, by the id that Cedar gave it.
    labels: HashMap<String, RuleLabel>,
    history: History,
    reads_history: bool,
    /// The latest time seen. Events never get an earlier one, or a clock that steps back would hide some from a window.
    latest_second: i64,
}

impl Engine {
    pub fn new(policy: Policy) -> Self {
        let mut labels = HashMap::new();
        for rule in policy.rules.rules() {
            labels.insert(rule.cedar_policy_id.clone(), RuleLabel::of(&policy, &rule));
        }
        with_room(|| {
            let reads_history = policy.reads_history();
            let history = History::new(&policy.rules);
            let builder = Authorizer::builder(policy.rules).temporal_engine(history.clone());
            let authorizer =
                builder.policy_engine(MarkedRules::default()).build().expect("neither engine can fail to prepare");
            Self { authorizer, labels, history, reads_history, latest_second: 0 }
        })
    }

    /// Whether any rule looks at the session's earlier calls.
    pub fn reads_history(&self) -> bool {
        self.reads_history
    }

    /// Whether the way in which this call ends could sway a later decision.
    pub fn reads_outcome_of(&self, call: PolicyCall<'_>) -> bool {
        self.history.covers_outcome_of(&self.event(call, "request").build())
    }

    /// Adds a call that was decided earlier to the history.
    pub fn remember(&mut self, call: PolicyCall<'_>) {
        self.latest_second = self.latest_second.max(call.time.as_second());
        self.history.observe(&self.event(call, "request").build());
    }

    /// Decides a call. The call joins the history whatever the answer is.
    pub fn decide(&mut self, call: PolicyCall<'_>) -> Ruling {
        self.latest_second = self.latest_second.max(call.time.as_second());
        let event = self.event(call, "request").build();
        let Some(response) = with_room(|| self.authorizer.is_authorized(&event)) else {
            return Ruling::deny(EVALUATION_ERROR, "the policy gave no decision");
        };
        // Cedar skips a rule that it cannot evaluate. Skipping a `forbid` would allow the call, so any error denies.
        if let Some(error) = response.diagnostics().errors().next() {
            return Ruling::deny(EVALUATION_ERROR, error);
        }
        let rules = response.diagnostics().reason().sorted_by_key(|rule| rule.rule_index);
        let labels = rules.filter_map(|rule| self.labels.get(&rule.cedar_policy_id)).collect_vec();
        match labels.first() {
            Some(first) if first.approval_wait.is_some() => Ruling::awaiting_approval(&labels),
            Some(first) => Ruling { allowed: response.allowed(), ..Ruling::deny(&first.name, &first.description) },
            None => Ruling::deny(NO_RULE, "No rule permits this call."),
        }
    }

    /// Adds the outcome of a call to the history. `call.time` is when the call ended.
    pub fn observe(&mut self, call: PolicyCall<'_>, outcome: PolicyOutcome<'_>) {
        if !self.reads_history {
            return;
        }
        self.latest_second = self.latest_second.max(call.time.as_second());
        self.history.observe(&self.outcome_event(call, outcome));
    }

    /// Takes the call that was just decided out of the history again, since it is going to be decided anew.
    pub fn take_back_decision(&mut self) {
        self.history.forget_latest();
    }

    /// Whether a call, or its `outcome`, is one that some rule looks back on.
    pub fn is_of_interest(&self, call: PolicyCall<'_>, outcome: Option<PolicyOutcome<'_>>) -> bool {
        match outcome {
            Some(outcome) => self.history.would_keep(&self.outcome_event(call, outcome)),
            None => self.history.would_keep(&self.event(call, "request").build()),
        }
    }

    fn outcome_event(&self, call: PolicyCall<'_>, outcome: PolicyOutcome<'_>) -> Event {
        let PolicyOutcome::Response(output) = outcome else { return self.event(call, "error").build() };
        let mut event = self.event(call, "response");
        for (name, value) in scalar_fields(output) {
            event = event.field("output", name, value);
        }
        event.build()
    }

    fn event(&self, call: PolicyCall<'_>, kind: &str) -> EventBuilder {
        let input = Value::Object(scalar_fields(call.input).map(|(name, value)| (name.to_owned(), value)).collect());
        Event::builder_for(&["Bh", "Action"], call.tool, kind)
            .timestamp(self.latest_second)
            .principal_for("Bh::Agent", call.role.principal())
            .resource_for("Bh::Hands", "self")
            .logged_field("requestId", Value::String(call.id.to_owned()))
            .logged_field("sessionId", Value::String(call.session.to_owned()))
            .logged_field("input", input.clone())
            .request_context_field("input", input)
    }
}

/// The strings, integers and booleans of a JSON object. The schema declares fields of no other type.
fn scalar_fields(object: &serde_json::Value) -> impl Iterator<Item = (&str, Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter_map(|(name, value)| Some((name.as_str(), scalar(value)?)))
}

fn scalar(value: &serde_json::Value) -> Option<Value> {
    match value {
        serde_json::Value::String(text) => Some(Value::String(text.clone())),
        serde_json::Value::Number(number) => number.as_i64().map(Value::Int),
        serde_json::Value::Bool(flag) => Some(Value::Bool(*flag)),
        _ => None,
    }
}
