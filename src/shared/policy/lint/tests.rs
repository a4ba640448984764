use crate::shared::policy::{DEFAULT, Policy};

const HTTP: &str = r#"(principal, action == Bh::Action::"http_request", resource)"#;
const UPLOAD: &str = r#"(principal, action == Bh::Action::"upload_file", resource)"#;
const FEW: &str = r#"when temporal {
    exists (n: Long). ((count_within(1m, Bh::Action::"upload_file"::response{})) == n && n < 3)
}"#;

fn warnings(text: &str) -> Vec<String> {
    Policy::parse("p", text, &Default::default()).unwrap().lint("p").iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_warns(text: &str, words: &str) {
    let warnings = warnings(text);
    assert!(matches!(warnings.as_slice(), [only] if only.contains(words)), "{text}: {warnings:?}");
}

#[test]
fn the_policies_that_bh_ships_get_no_warning() {
    for policy in [
        DEFAULT,
        include_str!("../../../../policies/examples/check-before-dispatch.dw"),
        include_str!("../../../../policies/examples/deployment-cooldown.dw"),
        include_str!("../../../../policies/examples/no-requests-after-secrets.dw"),
    ] {
        assert_eq!(warnings(policy), [""; 0]);
    }
}

#[test]
fn only_a_permit_that_covers_an_action_may_permit_it() {
    let may_call_model = |text: &str| Policy::parse("p", text, &Default::default()).unwrap().may_permit("model_call");
    assert!(may_call_model(DEFAULT));
    assert!(!may_call_model(&format!("permit {UPLOAD}; forbid (principal, action, resource);")));
}

#[test]
fn a_permit_beside_a_wider_rule_never_matters() {
    let limit = format!(r#"{DEFAULT}@id("few") permit {UPLOAD} {FEW};"#);
    assert_warns(&limit, "p:5:1: few never matters, since sandbox_tools permits all that it does");

    let to_host = format!(r#"permit {HTTP} when {{ context.input.host == "a" }}"#);
    assert_warns(&format!("{to_host} {FEW}; {to_host};"), "rule 1 never matters, since rule 2 permits");
    assert_warns(&format!("{to_host}; {to_host};"), "rule 2 never matters, since rule 1 permits");
    assert_warns(&format!("{to_host}; forbid {HTTP};"), "rule 1 never matters, since rule 2 forbids");
    assert_eq!(warnings(&format!("{to_host}; permit {HTTP} {FEW}; forbid {HTTP} {FEW};")), [""; 0]);
}

#[test]
fn a_forbid_of_what_nothing_permits_never_matters() {
    assert_warns(&format!("{DEFAULT} forbid {HTTP};"), "no rule permits what it forbids");
}

#[test]
fn a_principal_that_no_role_can_be_never_matches() {
    let forbidding = |id| format!(r#"{DEFAULT} forbid (principal == Bh::Agent::"{id}", action, resource);"#);
    assert_warns(&forbidding("default"), r#"the default role is "self""#);
    assert_warns(&forbidding("Reader"), r#"no role is "Reader""#);
    assert_eq!([warnings(&forbidding("self")), warnings(&forbidding("reader"))].concat(), [""; 0]);
}

#[test]
fn a_value_in_another_spelling_never_matches() {
    let forbidding = |scope, condition: &str| {
        let condition = condition.replace('$', "context.input.");
        format!("permit (principal, action, resource); forbid {scope} when {condition};")
    };
    for (scope, condition, words) in [
        (HTTP, r#"{ $method == "post" }"#, "in rule 2, the method never matches \"post\": a method is in capitals"),
        (HTTP, r#"{ ["a.example", "B.example"].contains($host) }"#, "lower case"),
        (HTTP, r#"{ "a.example:443" == $host }"#, "no scheme, port or path"),
        (HTTP, r#"{ $path like "admin*" }"#, "starts with a slash"),
        (HTTP, r#"{ $path == "/admin/" }"#, "trailing slash"),
        (HTTP, r#"{ $path like "/a?force=*" }"#, "field of its own"),
        (HTTP, r#"{ $path like "/@scope%2f*" }"#, "path is decoded"),
        (HTTP, r#"{ $query like "*to=https%3A*" }"#, "query is decoded"),
        (HTTP, r#"{ $query like "*caf%C3%A9*" }"#, "query is decoded"),
        (HTTP, r#"{ $query like "?force*" }"#, "question mark"),
        (UPLOAD, r#"{ $path like "/workspace/*" }"#, "relative to /workspace"),
        (
            HTTP,
            r#"temporal { formerly within 1m Bh::Action::"http_request"::error{ input.method: "get" } }"#,
            "capitals",
        ),
    ] {
        assert_warns(&forbidding(scope, condition), words);
    }
    let any_action = "(principal, action, resource)";
    for (scope, condition) in [
        (HTTP, r#"{ $host == "fd00::1" || $path == "/" || $query like "*a=50%25%26*" }"#),
        (any_action, r#"{ context.input has path && ($path == "/admin" || $path == "notes") }"#),
    ] {
        assert_eq!(warnings(&forbidding(scope, condition)), [""; 0]);
    }
}
