//! Installs in various states, other people's resources, and assertions about what is left.

use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::context::{NAMESPACE, ROLE, TestContext};
use crate::mock::account::{CLUSTER, Repository, Role, Tags, arn};
use crate::mock::world::World;

pub const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PUBLISHED_IMAGE: &str = "registry.test/shared/brain:1";
pub const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
pub const BLUEPRINT_TOKEN: &str = "the-blueprints-own-token";
/// The commands that change the account and the cluster.
pub const WRITING_COMMANDS: [&str; 2] = ["setup", "cleanup --yes"];

/// No install yet, but for its ECR repository, which has the image. `setup` then needs neither Docker nor exec.
pub fn with_image() -> TestContext {
    let context = TestContext::new();
    add_repository(&mut context.world(), our_tags());
    context
}

/// An install that `setup` made with the default settings.
pub fn installed() -> TestContext {
    static INSTALLED: LazyLock<World> = LazyLock::new(|| {
        let context = with_image();
        context.bh("setup").succeeds();
        context.world().clone()
    });
    TestContext::with_world(INSTALLED.clone())
}

/// An install as the blueprint's scripts leave it: only the namespace has a label, and AWS has only one tag.
pub fn installed_by_hand() -> TestContext {
    let context = TestContext::new();
    let mut world = context.world();
    add_repository(&mut world, blueprint_tags());
    let role = add_role(&mut world, ROLE, blueprint_tags());
    world.account.associate(NAMESPACE, &role, Tags::new());
    world.put(namespace(json!({"app.kubernetes.io/managed-by": "brain-and-hands"})));
    for object in unlabelled_objects() {
        world.put(object);
    }
    drop(world);
    context
}

/// Settings for a cluster that is not EKS.
pub fn use_plain_kubernetes(context: &mut TestContext) {
    context.set("PLATFORM", "kubernetes");
    context.set("KUBE_CONTEXT", "mock");
    context.set("BRAIN_IMAGE", PUBLISHED_IMAGE);
}

/// Copies a folder of what a released `bh` stored.
pub fn copy_stored(folder: &str, context: &TestContext, destination: &str) {
    let source = Path::new(REPOSITORY_ROOT).join("tests/stored/format-1/bh").join(folder);
    for entry in source.read_dir().unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            copy_stored(&format!("{folder}/{name}"), context, &format!("{destination}/{name}"));
        } else {
            context.write(&format!("{destination}/{name}"), std::fs::read(entry.path()).unwrap());
        }
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn blueprint_tags() -> Tags {
    Tags::from([("ManagedBy".into(), "brain-and-hands".into())])
}

pub fn install_tags(region: &str, namespace: &str) -> Tags {
    let mut tags = blueprint_tags();
    tags.insert("brain-and-hands/install".into(), format!("{region}/{CLUSTER}/{namespace}"));
    tags
}

pub fn our_tags() -> Tags {
    install_tags("us-west-2", NAMESPACE)
}

pub fn install_labels(namespace: &str) -> Value {
    json!({"app.kubernetes.io/managed-by": "brain-and-hands", "brain-and-hands/install": namespace})
}

pub fn wide_policy() -> Value {
    let statement = json!({"Effect": "Allow", "Action": "bedrock:InvokeModel", "Resource": "*"});
    json!({"Version": "2012-10-17", "Statement": [statement]})
}

pub fn add_repository(world: &mut World, tags: Tags) {
    world.account.repositories.insert(NAMESPACE.into(), Repository { tags, has_image: true });
}

/// Adds a role with the blueprint's wide policies, and returns its ARN.
pub fn add_role(world: &mut World, name: &str, tags: Tags) -> String {
    let statement = json!({
        "Effect": "Allow",
        "Principal": {"Service": "pods.eks.amazonaws.com"},
        "Action": ["sts:AssumeRole", "sts:TagSession"],
    });
    let arn = arn("iam", "us-west-2", &format!("role/{name}"));
    let role = Role {
        arn: arn.clone(),
        tags,
        trust: json!({"Version": "2012-10-17", "Statement": [statement]}),
        inline_policies: [("bedrock-invoke".into(), wide_policy())].into(),
        ..Role::default()
    };
    world.account.roles.insert(name.into(), role);
    arn
}

pub fn namespace(labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
}

/// An object in the install's namespace, with the fields of `body`.
pub fn object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = json!(api_version);
    body["kind"] = json!(kind);
    body["metadata"]["name"] = json!(name);
    body["metadata"]["namespace"] = json!(NAMESPACE);
    body
}

/// An unlabelled claim on the install's pool.
pub fn claim(name: &str) -> Value {
    object(EXTENSIONS, "SandboxClaim", name, json!({"spec": {"warmPoolRef": {"name": "hands-pool"}}}))
}

/// A ready claim of a session, on a Sandbox of the same name.
pub fn session_claim(name: &str, session: &str) -> Value {
    let mut claim = claim(name);
    claim["metadata"]["labels"] = install_labels(NAMESPACE);
    claim["metadata"]["labels"]["mcp.k8s-agent-sandbox/session-id"] = json!(session);
    claim["spec"]["lifecycle"] = json!({"shutdownTime": "2100-01-01T00:00:00Z"});
    claim["status"] = json!({"conditions": [condition("Ready", 1)], "sandbox": {"name": name}});
    claim
}

/// A condition that holds for this generation of its object.
pub fn condition(kind: &str, generation: u64) -> Value {
    json!({
        "type": kind,
        "status": "True",
        "reason": kind,
        "message": "",
        "observedGeneration": generation,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    })
}

/// One object under each of the names that an install uses.
pub fn unlabelled_objects() -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let rule = json!({"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"], "verbs": ["get"]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "brain"},
        "subjects": [{"kind": "ServiceAccount", "name": "brain", "namespace": NAMESPACE}],
    });
    let pod = |app: &str| {
        let container = json!({"name": app, "image": "registry.test/idle:1"});
        json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}})
    };
    let pool = json!({"replicas": 1, "sandboxTemplateRef": {"name": "hands"}});
    let brain = json!({"replicas": 1, "selector": {"matchLabels": {"app": "brain"}}, "template": pod("brain")});
    let token = json!({"type": "Opaque", "data": {"token": BASE64_STANDARD.encode(BLUEPRINT_TOKEN)}});
    vec![
        object("v1", "ServiceAccount", "brain", json!({})),
        object(rbac, "Role", "brain", json!({"rules": [rule]})),
        object(rbac, "RoleBinding", "brain", binding),
        object("v1", "Secret", "hands-token", token),
        object(EXTENSIONS, "SandboxTemplate", "hands", json!({"spec": {"podTemplate": pod("hands")}})),
        object(EXTENSIONS, "SandboxWarmPool", "hands-pool", json!({"spec": pool})),
        object("apps/v1", "Deployment", "brain", json!({"spec": brain})),
    ]
}

/// An object of the install's namespace, which must exist.
#[track_caller]
pub fn live(context: &TestContext, plural: &str, name: &str) -> Value {
    let found = context.world().cluster.get(plural, NAMESPACE, name);
    found.unwrap_or_else(|| panic!("{plural}/{name} does not exist"))
}

pub fn pods_with_label(context: &TestContext, label: &str) -> Vec<Value> {
    let mut pods = context.world().cluster.list("pods");
    pods.retain(|pod| pod["metadata"]["labels"][label].is_string());
    pods
}

pub fn token(context: &TestContext) -> String {
    let secret = live(context, "secrets", "hands-token");
    String::from_utf8(BASE64_STANDARD.decode(secret["data"]["token"].as_str().unwrap()).unwrap()).unwrap()
}

pub fn role_policy(context: &TestContext) -> Value {
    context.world().account.role(ROLE).inline_policies["bedrock-invoke"].clone()
}

/// All that is in the account and in the install's namespace.
pub fn leftovers(context: &TestContext) -> Vec<String> {
    let World { account, cluster, .. } = &*context.world();
    let mut found = Vec::new();
    found.extend(account.roles.keys().map(|name| format!("role {name}")));
    found.extend(account.repositories.keys().map(|name| format!("repository {name}")));
    found.extend(account.associations.iter().map(|each| format!("association {}", each.namespace)));
    found.extend(cluster.get("namespaces", "", NAMESPACE).map(|_| "namespace".to_owned()));
    found.extend(cluster.keys_in(NAMESPACE).iter().map(|key| format!("{}/{}", key.plural, key.name)));
    found
}

#[track_caller]
pub fn assert_nothing_is_left(context: &TestContext) {
    assert_eq!(leftovers(context), Vec::<String>::new());
}

#[track_caller]
pub fn assert_cleans_up(context: &TestContext) {
    context.bh("cleanup --yes").succeeds();
    assert_nothing_is_left(context);
}

/// Nothing has drifted, the brain has its role, and every warm pod demands the stored token.
#[track_caller]
pub fn assert_healthy(context: &TestContext) {
    let status = context.bh("status --output json").exits_without_writes(0);
    assert!(status.states().values().all(|state| state == "present"), "{status}");

    let account = context.world().account.clone();
    assert_eq!(account.association_in(NAMESPACE).unwrap().role_arn, account.roles[ROLE].arn);
    assert!(role_policy(context)["Statement"][0].is_object());
    let [brain] = &pods_with_label(context, "pod-template-hash")[..] else { panic!("there is not one brain") };
    assert!(brain["spec"]["volumes"].as_array().unwrap().contains(&json!({"name": "eks-pod-identity-token"})));

    let flag = json!(format!("--auth-token-sha256={}", sha256(token(context))));
    let warm_pods = pods_with_label(context, "agents.x-k8s.io/warm-pool-sandbox");
    assert!(!warm_pods.is_empty());
    for pod in warm_pods {
        assert!(pod["spec"]["containers"][0]["command"].as_array().unwrap().contains(&flag));
    }
}
