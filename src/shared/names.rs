//! Names, labels and tags. Installs in the field carry them, so none may change.

use std::collections::BTreeMap;

pub const PRODUCT: &str = "brain-and-hands";
pub const BRAIN: &str = "brain";
pub const HANDS: &str = "hands";
/// The container of a sandbox that receives `--input`, and the volume that holds it.
pub const INPUT: &str = "input";
/// The ServiceAccount of runs, its Role and Secret, and the CronJob that holds the pattern of a detached run's Job.
pub const RUNNER: &str = "runner";
pub const TOKEN_SECRET: &str = "hands-token";
pub const MODEL_SECRET: &str = "model-key";
pub const PULL_SECRET: &str = "registry-pull";
pub const HTTP_SECRET: &str = "http-credentials";
pub const RULES_SECRET: &str = "brain-rules";
pub const EGRESS_POLICY: &str = "brain-egress";
pub const DOMAIN_POLICY: &str = "brain-egress-domains";
pub const ROLE_POLICY: &str = "bedrock-invoke";
pub const STOCK_ROLE: &str = "brain-and-hands-brain";

pub const MANAGED_BY_TAG: &str = "ManagedBy";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// As an AWS tag, `region/cluster/namespace`; as a label, the namespace.
pub const INSTALL: &str = "brain-and-hands/install";
/// Marks short-lived probe pods and namespaces with the run that made them.
pub const PROBE_LABEL: &str = "brain-and-hands/probe";
/// The digest of the manifest last applied. It reveals fields that a later manifest dropped.
pub const APPLIED_ANNOTATION: &str = "brain-and-hands/applied";
/// On the namespace: the ECR repository that the latest setup used.
pub const REPOSITORY_ANNOTATION: &str = "brain-and-hands/repository";
/// On the namespace: the names of every IAM role and ECR repository that a setup has made, as JSON.
pub const RECORD_ANNOTATION: &str = "brain-and-hands/aws";
pub const IMAGE_ANNOTATION: &str = "brain-and-hands/image";
pub const CONFIG_ANNOTATION: &str = "brain-and-hands/config";
pub const MODEL_ANNOTATION: &str = "brain-and-hands/model";
/// On the brain's pod: when `setup` last had the kubelet update its mounted Secrets.
pub const REFRESH_ANNOTATION: &str = "brain-and-hands/refreshed";
/// On a claim, this changes every few seconds while the session's operator is trying to reach the brain.
pub const RECONNECTING_ANNOTATION: &str = "brain-and-hands/reconnecting";
/// On the brain's pod: people's answers to the calls that wait for approval, as JSON.
pub const ANSWERS_ANNOTATION: &str = "brain-and-hands/answers";
/// One of the annotations that throttle a Nitro sandbox. `HANDS_BANDWIDTH` sets them all together.
pub const BANDWIDTH_ANNOTATION: &str = "sandbox.amazonaws.com/ingress-bandwidth";
/// On the Job of a run, and on its pods.
pub const RUN_SELECTOR: &str = "app=run";

/// On a run's Job: what it is to do, as JSON.
pub const ORDER_ANNOTATION: &str = "brain-and-hands/order";
/// On a run's Job: data for the model, such as an alert.
pub const INPUT_ANNOTATION: &str = "brain-and-hands/input";
pub const STARTED_BY_ANNOTATION: &str = "brain-and-hands/started-by";
pub const CANCELLED_BY_ANNOTATION: &str = "brain-and-hands/cancelled-by";

pub const SESSION_LABEL: &str = "mcp.k8s-agent-sandbox/session-id";

/// On a sandbox's pod: its role, unless that is the default one.
pub const ROLE_LABEL: &str = "brain-and-hands/role";
/// Marks a claim whose sandbox runs an MCP server, and is not for the agent's own tools.
pub const MCP_SERVER_LABEL: &str = "brain-and-hands/mcp-server";
/// Marks a claim whose sandbox runs the agent itself.
pub const AGENT_LABEL: &str = "brain-and-hands/agent";
/// The controller puts this on every pod and Sandbox that it makes from a template.
pub const TEMPLATE_HASH_LABEL: &str = "agents.x-k8s.io/sandbox-template-ref-hash";
/// The controller puts this on a pool's pods and Sandboxes, until they are claimed.
pub const POOL_HASH_LABEL: &str = "agents.x-k8s.io/warm-pool-sandbox";
pub const BRAIN_SELECTOR: &str = "app=brain,pod-template-hash";

pub const DNS_PORT: u16 = 53;
pub const REST_PORT: u16 = 8080;
pub const GRPC_PORT: u16 = 9090;
pub const WORKSPACE: &str = "/workspace";
pub const INPUT_FOLDER: &str = "/input";
pub const TMP: &str = "/tmp";
/// A named pipe in a sandbox. While it exists, the pod's preStop hook writes to it and delays the pod's end.
pub const HOLD_PIPE: &str = "/tmp/.bh-hold";
/// Marks an answer that the gateway gave itself, as `refused` or `failed`. An origin's header of this name is dropped.
pub const GATEWAY_HEADER: &str = "bh-gateway";
pub const TOKEN_FLAG: &str = "--auth-token-sha256=";
pub const POD_IDENTITY_URI: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
pub const POD_IDENTITY_TOKEN_FILE: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
/// The variable from which Claude Code's key helper takes the model's key.
pub const HELPER_KEY_VARIABLE: &str = "MODEL_KEY";
pub const ANTHROPIC_HOST: &str = "api.anthropic.com";
pub const TOOL_PREFIX: &str = "mcp__hands__";
/// The gateway sets these to the path of its public certificate.
pub const CERTIFICATE_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "npm_config_cafile",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

pub fn session_selector(session: &str) -> String {
    format!("{SESSION_LABEL}={session}")
}

/// The labels of everything that the install in `namespace` creates.
pub fn install_labels(namespace: &str) -> BTreeMap<String, String> {
    BTreeMap::from([(MANAGED_BY_LABEL.into(), PRODUCT.into()), (INSTALL.into(), namespace.into())])
}
