//! Decides one call after another. The live gate and `bh policy replay` feed it the same audit records.

use std::collections::HashMap;

use dogwood_language::{Authorizer, Event, EventBuilder, Value};

use super::Policy;
use crate::shared::audit::Record;

pub const EVALUATION_ERROR: &str = "evaluation-error";
pub const NO_RULE: &str = "default-deny";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub allowed: bool,
    pub rule: String,
    /// The rule's `@description`, or why no rule could decide.
    pub why: String,
}

pub struct Engine {
    authorizer: Authorizer,
    /// Each rule's `@id` and `@description`, by Cedar's id.
    names: HashMap<String, (String, String)>,
    reads_history: bool,
    /// A clock that steps back must not hide recent events from a window.
    latest: i64,
}

fn fields(object: &serde_json::Value) -> impl Iterator<Item = (&str, Value)> {
    object.as_object().into_iter().flatten().filter_map(|(name, value)| {
        let value = value
            .as_str()
            .map(|text| Value::String(text.into()))
            .or(value.as_i64().map(Value::Int))
            .or(value.as_bool().map(Value::Bool));
        Some((name.as_str(), value?))
    })
}

impl Engine {
    pub fn new(policy: Policy) -> Self {
        let name = |rule: dogwood_language::DogwoodRuleRef| {
            let cedar = policy
                .rules
                .as_cedar()
                .policies()
                .find(|cedar| AsRef::<str>::as_ref(cedar.id()) == rule.cedar_policy_id);
            let annotation = |key| cedar.and_then(|cedar| cedar.annotation(key)).map(str::to_owned);
            (
                rule.cedar_policy_id.clone(),
                (
                    annotation("id").unwrap_or(format!("rule {}", rule.rule_index + 1)),
                    annotation("description").unwrap_or_default(),
                ),
            )
        };
        let names = policy.rules.rules().map(name).collect();
        Self { names, reads_history: policy.reads_history(), authorizer: Authorizer::new(policy.rules), latest: 0 }
    }

    pub fn reads_history(&self) -> bool {
        self.reads_history
    }

    fn event(&mut self, record: &Record, kind: &str) -> EventBuilder {
        self.latest = self.latest.max(record.time.as_second());
        let event = Event::builder_for(&["Bh", "Action"], &record.tool, kind)
            .timestamp(self.latest)
            .principal_for("Bh::Agent", "self")
            .resource_for("Bh::Hands", "self");
        let event = event
            .logged_field("requestId", Value::String(record.call.clone()))
            .logged_field("sessionId", Value::String(record.session.clone()));
        let input = Value::Object(fields(&record.input).map(|(name, value)| (name.to_owned(), value)).collect());
        event.logged_field("input", input.clone()).request_context_field("input", input)
    }

    /// The request joins the history whatever the answer. An error in any rule denies, although Cedar alone would skip that rule.
    pub fn decide(&mut self, request: &Record) -> Ruling {
        let deny = |rule: &str, why: String| Ruling { allowed: false, rule: rule.into(), why };
        let event = self.event(request, "request").build();
        let Some(response) = self.authorizer.is_authorized(&event) else {
            return deny(EVALUATION_ERROR, "the policy gave no decision".into());
        };
        if let Some(error) = response.diagnostics().errors().next() {
            return deny(EVALUATION_ERROR, error.to_owned());
        }
        let first = response.diagnostics().reason().min_by_key(|rule| rule.rule_index);
        match first.and_then(|rule| self.names.get(&rule.cedar_policy_id)) {
            Some((rule, why)) => Ruling { allowed: response.allowed(), rule: rule.clone(), why: why.clone() },
            None => deny(NO_RULE, "No rule permits this call.".into()),
        }
    }

    /// Adds an outcome to the history.
    pub fn observe(&mut self, outcome: &Record) {
        if self.reads_history {
            let event = self.event(outcome, if outcome.error.is_some() { "error" } else { "response" });
            self.authorizer.is_authorized(
                &fields(&outcome.output).fold(event, |event, (name, value)| event.field("output", name, value)).build(),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn engine(text: &str) -> Engine {
        Engine::new(Policy::parse("test", text).unwrap())
    }

    /// Returns the rule that denied the call. An allowed call gets `status`, or with 0 an error.
    fn http(engine: &mut Engine, second: i64, host: &str, method: &str, path: &str, status: u16) -> Option<String> {
        let input = json!({"host": host, "port": 443, "method": method, "path": path, "query": "", "bytes": 0});
        let request = Record {
            time: jiff::Timestamp::from_second(second).unwrap(),
            ..Record::request("s", "http_request", input)
        };
        let ruling = engine.decide(&request);
        if ruling.allowed {
            engine.observe(&Record {
                error: (status == 0).then(|| "timed out".into()),
                output: json!({"status": status}),
                ..request
            });
        }
        (!ruling.allowed).then_some(ruling.rule)
    }

    #[test]
    fn the_default_allows_the_sandbox_and_no_http() {
        let mut engine = engine(crate::shared::policy::DEFAULT);
        assert_eq!(engine.decide(&Record::request("s", "create_sandbox", json!({}))).rule, "sandbox_tools");
        assert_eq!(http(&mut engine, 0, "a", "GET", "/", 200).unwrap(), "default-deny");
    }

    #[test]
    fn a_dispatch_needs_a_recent_yes_for_the_same_order() {
        let mut engine = engine(include_str!("../../../policies/examples/check-before-dispatch.dw"));
        let mut call = |second, method, order, status| {
            http(&mut engine, second, "orders.example.com", method, &format!("/orders/{order}/dispatch"), status)
        };
        assert_eq!(call(0, "POST", 1, 201).unwrap(), "check_before_dispatch");
        assert_eq!([call(1, "GET", 1, 200), call(1, "GET", 2, 409)], [None, None]);
        assert!(call(2, "POST", 2, 201).is_some() && call(2, "PUT", 3, 201).is_some());
        assert_eq!(call(301, "POST", 1, 201), None);
        assert!(call(302, "POST", 1, 201).is_some());
    }

    #[test]
    fn three_failures_in_five_minutes_pause_deployments_for_ten() {
        let mut engine = engine(include_str!("../../../policies/examples/deployment-cooldown.dw"));
        let mut call =
            |second, method, status| http(&mut engine, second, "deploy.example.com", method, "/deployments", status);
        for (second, status) in [(0, 500), (200, 0), (250, 201), (301, 500), (301, 500)] {
            assert_eq!(call(second, "POST", status), None, "at {second}");
        }
        assert_eq!(call(302, "POST", 201).unwrap(), "deployment_cooldown");
        assert_eq!(call(303, "GET", 500), None);
        assert!(call(901, "POST", 201).is_some());
        assert_eq!(call(902, "POST", 201), None);
    }

    #[test]
    fn a_rule_that_cannot_be_evaluated_denies() {
        let overflow = r#"permit (principal, action, resource);
            forbid (principal, action == Bh::Action::"http_request", resource) when { context.input.port * 9223372036854775807 < 0 };"#;
        assert_eq!(http(&mut engine(overflow), 0, "a", "GET", "/", 200).unwrap(), "evaluation-error");
    }

    #[test]
    fn errors_have_a_line_and_a_column() {
        let error = |text| Policy::parse("p.dw", text).err().unwrap().to_string();
        assert!(error("permit (principal, action, resource);\n  forbid (principal action);").starts_with("p.dw:2:"));
        let misspelt = error(
            "\npermit (principal, action == Bh::Action::\"list_files\", resource)\nwhen { context.input.pth == \"a\" };",
        );
        assert!(misspelt.starts_with("p.dw:3:8:") && misspelt.contains("pth"), "{misspelt}");
        assert!(error("permit (principal, action, resource)").starts_with("p.dw:1:"));
    }
}
