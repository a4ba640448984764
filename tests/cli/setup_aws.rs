//! `bh setup` against AWS as it can be: late, throttled, fenced in by a company, or in another partition.

use base64::prelude::*;
use itertools::Itertools;
use serde_json::json;

use crate::mock::fault::{Effect, Fault};
use crate::support::fixtures::{self, assert_cleans_up, assert_healthy, assert_nothing_is_left, role_policy};
use crate::support::{NAMESPACE, ROLE, TestContext};

const ASSOCIATE: &str = "CreatePodIdentityAssociation";
const MODEL: &str = "anthropic.claude-sonnet-5-5";

fn invalid_association(message: &str) -> Fault {
    Fault::at(ASSOCIATE, Effect::error(400, "InvalidParameterException", message))
}

#[test]
fn the_association_is_retried_with_one_token_until_iam_catches_up() {
    for message in ["Role provided in the request does not exist.", "Trust policy of the role provided is invalid."] {
        let output = fixtures::with_image().bh("setup").fault(invalid_association(message).times(2)).succeeds();
        output.assert_says("created Pod Identity association");
        let attempts = output.calls_to(ASSOCIATE);
        assert_eq!(attempts.iter().map(|call| call.faulted).collect_vec(), [true, true, false]);
        assert!(attempts.iter().map(|call| call.param("clientRequestToken")).all_equal());
    }
}

#[test]
fn any_other_refusal_of_the_association_is_not_retried() {
    let message = "The namespace is not valid.";
    let output = fixtures::with_image().bh("setup").fault(invalid_association(message)).exits(1);
    assert_eq!(output.assert_says(message).calls_to(ASSOCIATE).len(), 1);
}

#[test]
fn a_new_role_that_iam_does_not_show_at_once_is_waited_for() {
    let late = Fault::at("GetRole", Effect::error(404, "NoSuchEntity", "not yet")).after_a_write().times(3);
    let output = fixtures::with_image().bh("setup").fault(late).succeeds();
    assert_eq!(output.calls_to("GetRole").iter().filter(|call| call.faulted).count(), 3);
    assert_eq!(output.calls_to("CreateRole").len(), 1);
}

#[test]
fn a_concurrent_modification_in_iam_is_retried() {
    let context = fixtures::with_image();
    let busy = Effect::error(409, "ConcurrentModification", "busy");
    let busy = Fault::when(|call| call.service == "iam" && call.is_write, busy).once_each();
    context.bh("setup").fault(busy.clone()).succeeds();
    let conflict = Fault::at("DeleteRole", Effect::error(409, "DeleteConflict", "not yet")).times(1);
    context.bh("cleanup --yes").fault(conflict).fault(busy).succeeds();
    assert_nothing_is_left(&context);
}

#[test]
fn every_call_may_be_throttled() {
    let context = fixtures::with_image();
    let throttled = |command| {
        let speaks_xml = Effect::error(400, "Throttling", "Rate exceeded");
        let run = context.bh(command);
        let run = run.fault(Fault::when(|call| matches!(&*call.service, "iam" | "sts"), speaks_xml).once_each());
        run.fault(Fault::when(|_| true, Effect::status(429)).once_each())
    };
    throttled("setup").succeeds();
    assert_healthy(&context);
    throttled("cleanup --yes").succeeds();
    assert_nothing_is_left(&context);
}

#[test]
fn a_brain_admitted_before_its_credentials_is_replaced() {
    let context = fixtures::with_image();
    context.world().late_admissions = 1;
    context.bh("setup").succeeds().assert_says("was admitted before its credentials");
    assert_healthy(&context);
}

#[test]
fn a_brain_that_never_gets_credentials_fails_and_shows_as_drift() {
    let context = fixtures::with_image();
    context.world().late_admissions = usize::MAX;
    context.bh("setup --wait-timeout 1s").exits(1).assert_never_says("pool are ready");
    let status = context.bh("status").succeeds();
    assert!(status.stdout.contains("admitted before its credentials"), "{status}");

    context.world().late_admissions = 0;
    context.bh("setup").succeeds();
    assert_healthy(&context);
}

#[test]
fn a_boundary_and_a_path_are_set_at_creation_and_the_returned_arn_is_used() {
    let boundary = "arn:aws:iam::111122223333:policy/fence";
    let mut context = fixtures::with_image();
    context.set("ROLE_PATH", "/teams/ml/");
    context.set("PERMISSIONS_BOUNDARY", boundary);
    let output = context.bh("setup").succeeds();
    let create = output.calls_to("CreateRole").into_iter().exactly_one().unwrap();
    assert_eq!([create.param("Path"), create.param("PermissionsBoundary")], ["/teams/ml/", boundary]);
    let associated = context.world().account.associations[0].role_arn.clone();
    assert_eq!(associated, format!("arn:aws:iam::111122223333:role/teams/ml/{ROLE}"));

    context.world().account.role(ROLE).boundary = None;
    let plan = context.bh("setup --dry-run").exits_without_writes(0);
    assert!(plan.stdout.contains("the permissions boundary differs"), "{plan}");
    // The boundary must be in place before the role is given any right.
    context.world().account.role(ROLE).inline_policies.clear();
    context.bh("setup").fault(Fault::at("PutRolePolicy", Effect::status(403))).exits(1);
    assert_eq!(context.world().account.role(ROLE).boundary.as_deref(), Some(boundary));
    assert_cleans_up(&context);
}

#[test]
fn a_refused_role_points_to_the_boundary_and_the_path() {
    let message = "not authorized: iam:CreateRole";
    let refusal = Fault::at("CreateRole", Effect::error(403, "AccessDenied", message));
    let output = fixtures::with_image().bh("setup").fault(refusal).exits(1);
    output.assert_says(message).assert_says("PERMISSIONS_BOUNDARY and ROLE_PATH");
}

#[test]
fn a_global_profile_keeps_the_model_arn_that_has_no_region() {
    let context = fixtures::with_image();
    context.bh(&format!("setup --bedrock-model-id global.{MODEL}")).succeeds();
    let models = ["", "us-west-2"].map(|region| format!("arn:aws:bedrock:{region}::foundation-model/{MODEL}"));
    assert_eq!(role_policy(&context)["Statement"][1]["Resource"], json!(models));
}

#[test]
fn another_partition_has_its_own_arns_and_sts_host() {
    let partitions = [
        ("cn-north-1", "aws-cn", "amazonaws.com.cn"),
        ("us-gov-west-1", "aws-us-gov", "amazonaws.com"),
        ("eusc-de-east-1", "aws-eusc", "amazonaws.eu"),
    ];
    for (region, partition, domain) in partitions {
        let mut context = TestContext::new();
        context.set("AWS_REGION", region);
        fixtures::add_repository(&mut context.world(), fixtures::install_tags(region, NAMESPACE));
        let setup = context.bh("setup").succeeds();

        let written = setup.calls.iter().filter(|call| call.is_write).map(|call| &call.params).join("\n");
        for text in [written, context.bh("render operator-policy").succeeds().stdout] {
            assert!(text.contains(&format!("arn:{partition}:bedrock:{region}:")), "{text}");
            assert!(text.contains(&format!("arn:{partition}:eks:{region}:")), "{text}");
            assert!(!text.contains("arn:aws:"), "{text}");
        }
        let token = &setup.calls_to("APPLY deployments/brain")[0].credential;
        let signed_url = BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap();
        assert!(signed_url.starts_with(format!("https://sts.{region}.{domain}/").as_bytes()), "{region}");
        assert_cleans_up(&context);
    }
}
