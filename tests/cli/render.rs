//! The manifests and IAM documents. A change to one, or to its digest, makes every install in the field drift.

use serde_json::json;

use crate::support::fixtures::{PUBLISHED_IMAGE, use_plain_kubernetes};
use crate::support::{TestContext, assert_snapshot};

const COMPANY_ROLE: &str = "--role-path /teams/ml/ --permissions-boundary arn:aws:iam::111122223333:policy/fence";

#[test]
fn the_default_install() {
    assert_snapshot("render", TestContext::new().transcript(&["render"]));
}

#[test]
fn json_holds_each_part_under_its_name() {
    let context = TestContext::new();
    let whole = context.bh("render --output json").succeeds();
    for part in ["manifests", "role-policy", "trust-policy", "operator-policy"] {
        let alone = context.bh(&format!("render {part} --output json")).succeeds().json();
        assert_eq!(alone, whole.json()[part.replace('-', "_")], "{part}");
    }
    assert_snapshot("render_json", whole);
}

#[test]
fn sizes_ceilings_and_a_volume() {
    let context = TestContext::new();
    let settings = "NAMESPACE=team\nPOOL_SIZE=3\nRUNTIME_CLASS=gvisor\nNODE_ARCH=arm64\nHANDS_CPU=500m\n\
        HANDS_MEMORY=3Gi\nHANDS_STORAGE=20Gi\nHANDS_STORAGE_CLASS=fast\nHANDS_WORKSPACE_SIZE=512Mi\n\
        MAX_COMMAND_TIME=90s\nMAX_SANDBOXES=9\nSANDBOX_LEASE=2m\nBEDROCK_MODEL_ID=teamapp01234\n\
        BEDROCK_ENDPOINT=https://bedrock.company.test\n";
    context.write(".env", settings);
    assert_snapshot("render_sized", context.transcript(&["render manifests"]));
}

#[test]
fn restricted_egress_with_destinations_and_a_policy() {
    let context = TestContext::new();
    context.write("all.dw", "@id(\"all\")\npermit (principal, action, resource);\n");
    let settings = "BRAIN_EGRESS=restricted\nBRAIN_EGRESS_RANGES=203.0.113.0/24,2001:db8::/32:8443\n\
        HTTP_DESTINATIONS='https://orders.test credential=ORDERS, http://198.51.100.9:8080 private'\n\
        HTTP_CREDENTIAL_ORDERS='Authorization: Bearer hunter2hunter2'\nPOLICY_FILE=all.dw\n";
    context.write(".env", settings);
    let output = context.bh("render manifests").succeeds();
    output.assert_never_says("hunter2");
    assert_snapshot("render_restricted", output);
}

#[test]
fn another_cluster_with_an_api_key_and_no_sandbox_runtime() {
    let mut context = TestContext::new();
    use_plain_kubernetes(&mut context);
    context.set("ANTHROPIC_API_KEY", "hunter2");
    context.set("ANTHROPIC_ENDPOINT", "https://gateway.test");
    context.set("SHARED_KERNEL", "the-hands-may-share-the-nodes-kernel");
    assert_snapshot("render_kubernetes", context.transcript(&["render", "render role-policy"]));
}

#[test]
fn iam_documents_for_a_company() {
    let commands = [
        "render role-policy --bedrock-model-id global.anthropic.claude-sonnet-5-5",
        "render role-policy --bedrock-model-id teamapp01234",
        "render trust-policy --namespace team",
        &format!("render operator-policy --namespace team {COMPANY_ROLE}"),
        &format!("render operator-policy --brain-image {PUBLISHED_IMAGE}"),
    ];
    assert_snapshot("render_iam", TestContext::new().transcript(&commands));
}

#[test]
fn auto_modes_resolver_is_in_both_policies_whatever_a_dns_service_says() {
    let context = TestContext::new();
    let metadata = json!({"name": "kube-dns", "namespace": "kube-system"});
    let spec = json!({"clusterIPs": ["192.0.2.77"]});
    context.world().put(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    let manifests = context.bh("render manifests --brain-egress restricted").succeeds().stdout;
    assert_eq!(manifests.matches("192.0.2.10/32").count(), 2, "{manifests}");
    assert!(manifests.contains("192.0.2.77/32"));
}

#[test]
fn the_api_servers_endpoints_are_left_out_where_the_vpc_cni_enforces() {
    let mut context = TestContext::new();
    context.set("BRAIN_EGRESS", "restricted");
    context.set("BRAIN_EGRESS_RANGES", "203.0.113.0/24");
    let has_endpoint = |command| context.bh(command).succeeds().stdout.contains("198.51.100.7/32");
    assert!(!has_endpoint("render manifests"));
    assert!(has_endpoint("render manifests --network-policy-enforcer other"));

    context.world().account.cluster().auto_mode = Some(false);
    let metadata = json!({"name": "aws-node", "namespace": "kube-system"});
    context.world().put(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata}));
    assert!(!has_endpoint("render manifests"));
}

#[test]
fn a_restricted_brains_policies_are_not_left_out_when_the_cluster_cannot_be_reached() {
    let context = TestContext::new();
    context.world().account.cluster().status = "CREATING";
    let output = context.bh("render manifests --brain-egress restricted").exits(3);
    assert_eq!(output.stdout, "");
}
