//! Parsing policies, and the decisions of the default and the example policies.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    CANARY_CLAIM, CANARY_RULE, DEFAULT, EVALUATION_ERROR, Engine, NO_RULE, Policy, PolicyCall, PolicyError,
    PolicyOutcome, Ruling,
};

const CHECK_BEFORE_DISPATCH: &str = include_str!("../../../policies/examples/check-before-dispatch.dw");
const DEPLOYMENT_COOLDOWN: &str = include_str!("../../../policies/examples/deployment-cooldown.dw");
const PERMIT_ALL: &str = "permit (principal, action, resource);";

fn engine(text: &str) -> Engine {
    Engine::new(Policy::parse("test", text, &Default::default()).unwrap())
}

fn decide(policy: &str, tool: &str, input: Value) -> Ruling {
    engine(policy).decide(PolicyCall {
        session: "s",
        role: Default::default(),
        id: "1",
        tool,
        time: Timestamp::UNIX_EPOCH,
        input: &input,
    })
}

fn parse_error(text: &str) -> String {
    match Policy::parse("p.dw", text, &Default::default()) {
        Err(error @ PolicyError::Invalid(_)) => error.to_string(),
        _ => panic!("{text} was not refused as invalid"),
    }
}

/// A session that makes HTTP requests to one host.
struct HttpSession {
    engine: Engine,
    host: &'static str,
    calls: usize,
}

impl HttpSession {
    fn new(policy: &str, host: &'static str) -> Self {
        Self { engine: engine(policy), host, calls: 0 }
    }

    /// Fails with the rule that denied the request. One that is allowed ends with `status`, or else with an error.
    fn send(&mut self, second: i64, request: &str, status: Option<u16>) -> Result<(), String> {
        let (method, path) = request.split_once(' ').unwrap();
        let input = json!({"host": self.host, "port": 443, "method": method, "path": path, "query": "", "bytes": 0});
        self.calls += 1;
        let id = self.calls.to_string();
        let time = Timestamp::from_second(second).unwrap();
        let call =
            PolicyCall { session: "s", role: Default::default(), id: &id, tool: "http_request", time, input: &input };

        let ruling = self.engine.decide(call);
        if !ruling.allowed {
            return Err(ruling.rule);
        }
        match status {
            Some(status) => self.engine.observe(call, PolicyOutcome::Response(&json!({"status": status}))),
            None => self.engine.observe(call, PolicyOutcome::Error),
        }
        Ok(())
    }
}

#[test]
fn the_default_allows_the_sandbox_and_no_http() {
    let ruling = decide(DEFAULT, "create_sandbox", json!({}));
    assert_eq!(
        ruling,
        Ruling { approval_wait: None, allowed: true, rule: "sandbox_tools".into(), reason: String::new() }
    );
    assert_eq!(HttpSession::new(DEFAULT, "a").send(0, "GET /", Some(200)), Err(NO_RULE.into()));
}

#[test]
fn the_canary_follows_every_policy_and_is_not_counted() {
    let ruling = decide(PERMIT_ALL, "get_sandbox_status", json!({"sandbox_claim_name": CANARY_CLAIM}));
    assert_eq!(ruling, Ruling { approval_wait: None, allowed: false, rule: CANARY_RULE.into(), reason: String::new() });
    assert_eq!(Policy::parse("test", PERMIT_ALL, &Default::default()).unwrap().rule_count(), 1);
}

#[test]
fn a_rule_without_an_id_is_named_by_its_place() {
    let policy = format!("{PERMIT_ALL} @description(\"Not today.\") forbid (principal, action, resource);");
    let ruling = decide(&policy, "create_sandbox", json!({}));
    assert_eq!(
        ruling,
        Ruling { approval_wait: None, allowed: false, rule: "rule 2".into(), reason: "Not today.".into() }
    );
}

#[test]
fn a_dispatch_needs_a_recent_yes_for_the_same_order() {
    let mut session = HttpSession::new(CHECK_BEFORE_DISPATCH, "orders.example.com");
    let denied = Err("check_before_dispatch".to_owned());
    assert_eq!(session.send(0, "POST /orders/1/dispatch", Some(201)), denied);
    assert_eq!(session.send(1, "GET /orders/1/dispatch", Some(200)), Ok(()));
    assert_eq!(session.send(1, "GET /orders/2/dispatch", Some(409)), Ok(()));
    assert_eq!(session.send(2, "POST /orders/2/dispatch", Some(201)), denied);
    assert!(session.send(2, "PUT /orders/3/dispatch", Some(201)).is_err());
    assert_eq!(session.send(301, "POST /orders/1/dispatch", Some(201)), Ok(()));
    assert_eq!(session.send(302, "POST /orders/1/dispatch", Some(201)), denied);
}

#[test]
fn three_failures_in_five_minutes_pause_deployments_for_ten() {
    let mut session = HttpSession::new(DEPLOYMENT_COOLDOWN, "deploy.example.com");
    let denied = Err("deployment_cooldown".to_owned());
    for (second, status) in [(0, Some(500)), (200, None), (250, Some(201)), (301, Some(500)), (301, Some(500))] {
        assert_eq!(session.send(second, "POST /deployments", status), Ok(()), "at {second}");
    }
    assert_eq!(session.send(302, "POST /deployments", Some(201)), denied);
    assert_eq!(session.send(303, "GET /deployments", Some(500)), Ok(()));
    assert_eq!(session.send(901, "POST /deployments", Some(201)), denied);
    assert_eq!(session.send(902, "POST /deployments", Some(201)), Ok(()));
}

#[test]
fn a_clock_that_steps_back_does_not_end_a_pause() {
    let mut session = HttpSession::new(DEPLOYMENT_COOLDOWN, "deploy.example.com");
    for _ in 0..3 {
        assert_eq!(session.send(5000, "POST /deployments", Some(500)), Ok(()));
    }
    assert_eq!(session.send(0, "POST /deployments", Some(201)), Err("deployment_cooldown".into()));
}

#[test]
fn a_rule_that_cannot_be_evaluated_denies() {
    let overflow = r#"permit (principal, action, resource);
        forbid (principal, action == Bh::Action::"http_request", resource)
        when { context.input.port * 9223372036854775807 < 0 };"#;
    assert_eq!(HttpSession::new(overflow, "a").send(0, "GET /", Some(200)), Err(EVALUATION_ERROR.into()));
}

#[test]
fn errors_have_a_line_and_a_column() {
    let no_comma = parse_error("permit (principal, action, resource);\n  forbid (principal action);");
    assert!(no_comma.starts_with("p.dw:2:"), "{no_comma}");

    let misspelt = parse_error(
        "\npermit (principal, action == Bh::Action::\"list_files\", resource)\nwhen { context.input.pth == \"a\" };",
    );
    assert!(misspelt.starts_with("p.dw:3:8:") && misspelt.contains("pth"), "{misspelt}");

    // The parser notices the missing semicolon only in the canary, which the operator's file does not hold.
    let unfinished = parse_error("permit (principal, action, resource)");
    assert!(unfinished.starts_with("p.dw:1:"), "{unfinished}");
}

#[test]
fn the_examples_read_history_and_the_default_does_not() {
    for example in [CHECK_BEFORE_DISPATCH, DEPLOYMENT_COOLDOWN] {
        assert!(Policy::parse("example", example, &Default::default()).unwrap().reads_history());
    }
    assert!(!Policy::parse("default", DEFAULT, &Default::default()).unwrap().reads_history());
}

#[test]
fn a_file_is_read_the_same_from_any_editor_and_must_fit_in_an_annotation() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.dw");
    assert!(matches!(Policy::read(&path, &Default::default()), Err(PolicyError::Read { .. })));

    std::fs::write(&path, format!("\u{feff}{PERMIT_ALL}\r\n")).unwrap();
    assert_eq!(Policy::read(&path, &Default::default()).unwrap().text, format!("{PERMIT_ALL}\n"));

    std::fs::write(&path, " ".repeat(64 * 1024 + 1)).unwrap();
    assert!(matches!(Policy::read(&path, &Default::default()), Err(PolicyError::TooLarge { .. })));
}

fn permit_when(condition: &str) -> String {
    format!("permit (principal, action, resource) when {{ {condition} }};")
}

fn permit_when_temporal(condition: &str) -> String {
    format!("permit (principal, action, resource) when temporal {{ {condition} }};")
}

const LISTED_FILES: &str = r#"Bh::Action::"list_files"::request{}"#;

/// A test's thread has as small a stack as any in the brain.
#[test]
fn the_deepest_policies_that_are_accepted_can_be_applied() {
    let policies = [
        permit_when(&format!("{}true", "false || ".repeat(2000))),
        permit_when(&format!("{}1 > 0", "1 + ".repeat(1000))),
        permit_when(&format!("{}true", "if false then false else ".repeat(2000))),
        permit_when(&format!("{}true{}", "(".repeat(63), ")".repeat(63))),
        permit_when_temporal(&format!("{}{LISTED_FILES}", "!".repeat(2001))),
    ];
    for policy in policies {
        let ruling = decide(&policy, "create_sandbox", json!({}));
        assert!(ruling.allowed, "{ruling:?} from {policy:.80}");
    }
}

#[test]
fn a_policy_that_would_exhaust_the_stack_or_the_memory_is_refused() {
    let refusal = |policy: String| parse_error(&policy);
    let long_chain = "this rule chains too many operators";
    assert!(refusal(permit_when(&format!("{}true", "false || ".repeat(5000)))).contains(long_chain));
    assert!(refusal(permit_when(&format!("context{}", ".a".repeat(5000)))).contains(long_chain));
    assert!(refusal(permit_when_temporal(&format!("{}{LISTED_FILES}", "!".repeat(5000)))).contains(long_chain));
    assert!(refusal(permit_when(&"(".repeat(5000))).contains("brackets are nested more than 64 deep"));

    let doubled = permit_when(&format!("{}true{}", "twice(".repeat(40), ")".repeat(40)));
    let expansion = refusal(format!("def cedar twice(?x) {{ ?x && ?x }};\n{doubled}"));
    assert!(expansion.starts_with("p.dw:2:1: macros expand the policy"), "{expansion}");
}

#[test]
fn a_long_set_a_string_and_a_comment_add_no_depth() {
    let brackets = "(".repeat(100);
    let policy = permit_when(&format!("[{}\"{brackets}\"].contains(\"a\") // {brackets}\n", "\"a\", ".repeat(3000)));
    assert!(decide(&policy, "create_sandbox", json!({})).allowed);
}

#[test]
fn a_policy_that_lists_every_other_action_of_the_first_release_stays_valid() {
    let others = "create_sandbox delete_sandbox get_sandbox_status upload_file download_file list_files file_exists \
                  http_request";
    let exceptions: String = others.split(' ').map(|other| format!(r#"action != Bh::Action::"{other}" && "#)).collect();
    let text = format!(
        r#"{PERMIT_ALL} forbid (principal, action, resource) when {{ {exceptions} context.input.command == "a" }};"#
    );
    let warnings = Policy::parse("test", &text, &Default::default()).unwrap().warnings;
    assert!(warnings[0].to_string().contains("does not fit the action sandbox_request"), "{warnings:?}");
    assert!(decide(&text, "execute_command", json!({"command": "b"})).allowed);
    assert_eq!(decide(&text, "sandbox_request", json!({})).rule, EVALUATION_ERROR);
}

#[test]
fn a_mark_for_approval_needs_a_forbid_and_a_time() {
    let parse =
        |rule: &str| Policy::parse("p", &format!("\n{rule} (principal, action, resource);"), &Default::default());
    for valid in ["@approval forbid", r#"@approval("90s") forbid"#, r#"@approval("24h") forbid"#] {
        assert!(parse(valid).is_ok(), "{valid}");
    }
    for (invalid, reason) in [
        ("@approval permit", "p:2:1: @approval belongs on a forbid"),
        (r#"@approval("required") forbid"#, "p:2:1: @approval takes the time"),
        (r#"@approval("25h") forbid"#, "p:2:1: @approval takes the time"),
        (r#"@approval("-5m") forbid"#, "p:2:1: @approval takes the time"),
    ] {
        let error = parse(invalid).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
