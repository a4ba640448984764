//! Every setting: its name, its default, its parser and its help. `catalog` puts them in order.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Toleration;
use secrecy::SecretString;

use super::brain_memory::BrainMemory;
use super::choices::{
    AdmissionCheck, Arch, DenialMode, EgressMode, LogLevel, Platform, PolicyEnforcer, PullSecretMode, SharedKernel,
    Switch,
};
use super::destinations::{destinations, hands_egress};
use super::key::{Key, OptionalKey};
use super::parse;
use super::placement::{self, NodeSelector};
use super::ranges::{Range, ranges};
use super::store::StoreAddress;
use super::values::{Bandwidth, Cpu, CpuLimit, Endpoint, ImageName, InputSize, Size};
use crate::shared::config::{Destination, EgressOrigin};

// The install

pub const CLUSTER_NAME: OptionalKey<String> =
    OptionalKey::new("CLUSTER_NAME", parse::cluster_name, "The EKS cluster. Required on EKS.");
pub const AWS_REGION: Key<String> =
    Key::new("AWS_REGION", "us-west-2", parse::region, "The region of the cluster, the repository and the model.");
pub const AWS_PROFILE: OptionalKey<String> =
    OptionalKey::new("AWS_PROFILE", parse::text, "The AWS profile, if not the default credentials.");
pub const KUBE_CONTEXT: OptionalKey<String> = OptionalKey::new(
    "KUBE_CONTEXT",
    parse::text,
    "A kubeconfig context. Without it, bh reaches the EKS cluster with a token that it signs itself. The current \
     context is never used.",
);
pub const NAMESPACE: Key<String> =
    Key::new("NAMESPACE", "brain-and-hands", parse::namespace, "The namespace, which names the install.");
pub const BEDROCK_MODEL_ID: Key<String> = Key::new(
    "BEDROCK_MODEL_ID",
    "us.anthropic.claude-sonnet-5-5",
    parse::text,
    "The ID or ARN of the inference profile that the brain may invoke.",
);
pub const ECR_REPOSITORY: OptionalKey<String> = OptionalKey::new(
    "ECR_REPOSITORY",
    parse::ecr_repository,
    "The repository for the brain image. Default: the namespace's name.",
);
pub const POD_IDENTITY_ROLE_NAME: OptionalKey<String> = OptionalKey::new(
    "POD_IDENTITY_ROLE_NAME",
    parse::role_name,
    "The brain's IAM role. Default: the namespace's name followed by -brain.",
);

// AWS

pub const ROLE_PATH: Key<String> = Key::new("ROLE_PATH", "/", parse::role_path, "The IAM path of a new role.");
pub const PERMISSIONS_BOUNDARY: OptionalKey<String> =
    OptionalKey::new("PERMISSIONS_BOUNDARY", parse::policy_arn, "A permissions boundary for the role.");
pub const BEDROCK_ENDPOINT: OptionalKey<Endpoint> = OptionalKey::new(
    "BEDROCK_ENDPOINT",
    Endpoint::from_str,
    "The Bedrock runtime endpoint that the brain calls, such as a VPC endpoint.",
);
pub const NETWORK_POLICY_ENFORCER: Key<PolicyEnforcer> = Key::new(
    "NETWORK_POLICY_ENFORCER",
    "vpc-cni",
    parse::choice,
    "With other (Calico, Cilium), setup probes enforcement and does not read the VPC CNI's settings.",
);

// Other clusters

pub const PLATFORM: Key<Platform> =
    Key::new("PLATFORM", "eks", parse::choice, "With kubernetes, bh needs no AWS account.");
pub const IMAGE_REPOSITORY: OptionalKey<ImageName> = OptionalKey::new(
    "IMAGE_REPOSITORY",
    ImageName::from_str,
    "Where to push the brain image, in place of ECR. Credentials come from the Docker config.",
);
pub const PULL_SECRET: Key<PullSecretMode> = Key::new(
    "PULL_SECRET",
    "auto",
    parse::choice,
    "With auto, Docker's credentials go into a pull secret when the brain image's registry refuses anonymous pulls.",
);
pub const ANTHROPIC_API_KEY: OptionalKey<SecretString> =
    OptionalKey::secret("ANTHROPIC_API_KEY", "The model's key with PLATFORM=kubernetes. Set this or BEDROCK_API_KEY.");
pub const BEDROCK_API_KEY: OptionalKey<SecretString> =
    OptionalKey::secret("BEDROCK_API_KEY", "A Bedrock API key, used with BEDROCK_MODEL_ID and AWS_REGION.");
pub const ANTHROPIC_MODEL_ID: Key<String> =
    Key::new("ANTHROPIC_MODEL_ID", "claude-sonnet-5-5", parse::text, "The model that goes with ANTHROPIC_API_KEY.");
pub const ANTHROPIC_ENDPOINT: OptionalKey<Endpoint> =
    OptionalKey::new("ANTHROPIC_ENDPOINT", Endpoint::from_str, "A gateway in front of Anthropic's API.");
pub const SHARED_KERNEL: OptionalKey<SharedKernel> = OptionalKey::new(
    "SHARED_KERNEL",
    parse::choice,
    "Set to the-hands-may-share-the-nodes-kernel to run the hands with no sandbox runtime. verify then fails its \
     isolation checks.",
);

// The hands

pub const RUNTIME_CLASS: Key<String> = Key::new(
    "RUNTIME_CLASS",
    "isolated-sandbox",
    parse::object_name,
    "The RuntimeClass of the hands: Nitro, Kata or gVisor.",
);
pub const POOL_SIZE: Key<usize> =
    Key::new("POOL_SIZE", "1", parse::count_up_to::<1000>, "How many sandboxes wait, booted.");
pub const HANDS_IMAGE: Key<ImageName> = Key::new(
    "HANDS_IMAGE",
    "public.ecr.aws/docker/library/python:3.12-slim",
    ImageName::from_str,
    "The image that commands run in. It needs sh; verify needs python3, and --workspace needs tar.",
);
pub const SANDBOXD_IMAGE: Key<ImageName> = Key::new(
    "SANDBOXD_IMAGE",
    "registry.k8s.io/agent-sandbox/sandboxd:v1.0.13",
    ImageName::from_str,
    "The image that sandboxd is copied from. A version before the default draws a warning.",
);
pub const HANDS_CPU: Key<Cpu> = Key::new("HANDS_CPU", "250m", Cpu::from_str, "A sandbox's CPU request.");
pub const HANDS_MEMORY: OptionalKey<Size> = OptionalKey::new(
    "HANDS_MEMORY",
    Size::from_str,
    "A sandbox's memory request. Nitro gives no more than that, so there it is raised to the limit. \
     Default: 1Gi on Nitro, and 2Gi elsewhere.",
);
pub const HANDS_STORAGE: OptionalKey<Size> = OptionalKey::new(
    "HANDS_STORAGE",
    Size::from_str,
    "Makes /workspace a volume of this size, so that sessions can be suspended. Each warm pod has one too.",
);
pub const HANDS_STORAGE_CLASS: OptionalKey<String> = OptionalKey::new(
    "HANDS_STORAGE_CLASS",
    parse::object_name,
    "The StorageClass of that volume. Default: the cluster's.",
);
pub const SESSION_TTL: Key<Duration> = Key::new(
    "SESSION_TTL",
    "8h",
    parse::duration,
    "How long a sandbox waits for a named session's next run, or for its work to be recovered.",
);
pub const WORKSPACE_CHECKPOINT: Key<Duration> = Key::new(
    "WORKSPACE_CHECKPOINT",
    "1m",
    parse::duration,
    "How often the changes to a --workspace are copied out while the work goes on.",
);
pub const NETWORK_SETTLE_TIME: Key<Duration> = Key::new(
    "NETWORK_SETTLE_TIME",
    "5s",
    parse::short_wait,
    "How long a new sandbox runs before it is used, so that the cluster has closed its network. 0 turns this off.",
);

// Ceilings that the model cannot raise

pub const HANDS_MEMORY_LIMIT: OptionalKey<Size> = OptionalKey::new(
    "HANDS_MEMORY_LIMIT",
    Size::from_str,
    "A sandbox's memory limit. Default: HANDS_MEMORY, or more if its folders need it, and outside Nitro at least 2Gi.",
);
pub const HANDS_WORKSPACE_SIZE: OptionalKey<Size> = OptionalKey::new(
    "HANDS_WORKSPACE_SIZE",
    Size::from_str,
    "The size of /workspace without HANDS_STORAGE, and the most that /tmp gets. Both are held in the sandbox's \
     memory. Default: 1Gi, and on Nitro at most half of that memory.",
);
pub const HANDS_INPUT_SIZE: Key<InputSize> = Key::new(
    "HANDS_INPUT_SIZE",
    "1Gi",
    InputSize::from_str,
    "The most that --input can send to /input, on the node's disk. With none, the hands do without /input and its \
     container.",
);

pub const HANDS_CPU_LIMIT: OptionalKey<CpuLimit> = OptionalKey::new(
    "HANDS_CPU_LIMIT",
    CpuLimit::from_str,
    "A sandbox's CPU limit, or none. Default: 2, or HANDS_CPU if that is more.",
);
pub const HANDS_BANDWIDTH: OptionalKey<Bandwidth> = OptionalKey::new(
    "HANDS_BANDWIDTH",
    Bandwidth::from_str,
    "The bits per second that a Nitro sandbox may send, and receive. Default: Nitro's own 100M.",
);
pub const MAX_COMMAND_TIME: Key<Duration> =
    Key::new("MAX_COMMAND_TIME", "10m", parse::duration, "The longest that one command of the model's may run.");
pub const MAX_SANDBOX_LIFETIME: Key<Duration> =
    Key::new("MAX_SANDBOX_LIFETIME", "24h", parse::duration, "The longest that a sandbox may exist.");
pub const SANDBOX_LEASE: Key<Duration> = Key::new(
    "SANDBOX_LEASE",
    "5m",
    parse::duration,
    "How long a sandbox lasts when nothing renews it. A running drive does.",
);
pub const MAX_SANDBOXES_PER_SESSION: Key<usize> =
    Key::new("MAX_SANDBOXES_PER_SESSION", "4", parse::count_up_to::<1000>, "Sandboxes that one session may hold.");
pub const MAX_SANDBOXES: Key<usize> =
    Key::new("MAX_SANDBOXES", "64", parse::count_up_to::<100_000>, "Sandboxes that the whole install may hold.");
pub const BRAIN_MEMORY_LIMIT: Key<BrainMemory> = Key::new(
    "BRAIN_MEMORY_LIMIT",
    "4Gi",
    BrainMemory::from_str,
    "The brain's memory limit. It runs one turn for each 120Mi above 384Mi, and further turns queue.",
);
pub const BRAIN_CPU_LIMIT: OptionalKey<CpuLimit> = OptionalKey::new(
    "BRAIN_CPU_LIMIT",
    CpuLimit::from_str,
    "The brain's CPU limit, or none. Default: 2, or BRAIN_CPU if that is more.",
);

// Nodes and admission

pub const HANDS_NODE_SELECTOR: OptionalKey<NodeSelector> = OptionalKey::new(
    "HANDS_NODE_SELECTOR",
    placement::node_selector,
    "The labels of the hands' nodes, as key=value, separated by commas. They add to those of the RuntimeClass.",
);
pub const HANDS_TOLERATIONS: OptionalKey<Vec<Toleration>> = OptionalKey::new(
    "HANDS_TOLERATIONS",
    placement::tolerations,
    "The taints that the hands tolerate, as key=value:Effect, separated by commas. They add to those of the \
     RuntimeClass.",
);
pub const BRAIN_NODE_SELECTOR: OptionalKey<NodeSelector> = OptionalKey::new(
    "BRAIN_NODE_SELECTOR",
    placement::brain_node_selector,
    "The labels of the nodes for the brain and the probe pods.",
);
pub const BRAIN_TOLERATIONS: OptionalKey<Vec<Toleration>> = OptionalKey::new(
    "BRAIN_TOLERATIONS",
    placement::tolerations,
    "The taints that the brain and the probe pods tolerate.",
);
pub const BRAIN_CPU: Key<Cpu> = Key::new("BRAIN_CPU", "10m", Cpu::from_str, "The brain's CPU request.");
pub const BRAIN_MEMORY: Key<Size> = Key::new("BRAIN_MEMORY", "384Mi", Size::from_str, "The brain's memory request.");
pub const ADMISSION_CHECK: Key<AdmissionCheck> = Key::new(
    "ADMISSION_CHECK",
    "dry-run",
    parse::choice,
    "With skip, setup does not ask the cluster first whether it would admit the pods.",
);

// What the agent may do

pub const TOML_FILE: OptionalKey<PathBuf> = OptionalKey::new(
    "TOML_FILE",
    parse::path,
    "The file that declares the roles and the MCP servers. Default: bh.toml, if there is one.",
);

pub const POLICY_FILE: OptionalKey<PathBuf> = OptionalKey::new(
    "POLICY_FILE",
    parse::path,
    "A Dogwood policy for every tool call. Default: the sandbox tools and HANDS_EGRESS, and no http_request.",
);
pub const HTTP_DESTINATIONS: OptionalKey<Vec<Destination>> = OptionalKey::new(
    "HTTP_DESTINATIONS",
    destinations,
    "Origins for http_request, separated by commas. After one, private allows an inner address, and credential=NAME \
     adds the header in HTTP_CREDENTIAL_NAME, for every path or for those in credential-path=PATH.",
);
pub const HANDS_EGRESS: OptionalKey<Vec<EgressOrigin>> = OptionalKey::new(
    "HANDS_EGRESS",
    hands_egress,
    "Origins that programs in a sandbox can read from, written as in HTTP_DESTINATIONS. After one, write allows \
     changes, and push=PATTERN allows a git push to those branches alone.",
);
pub const BRAIN_EGRESS: Key<EgressMode> = Key::new(
    "BRAIN_EGRESS",
    "open",
    parse::choice,
    "With restricted, the brain reaches only DNS, the Kubernetes API, Pod Identity, the hands, the model and the \
     destinations.",
);
pub const BRAIN_EGRESS_RANGES: OptionalKey<Vec<Range>> = OptionalKey::new(
    "BRAIN_EGRESS_RANGES",
    ranges,
    "Address ranges that a restricted brain may reach, each with an optional :port. Needed where the cluster cannot \
     limit by domain.",
);

// The brain image

pub const BRAIN_IMAGE: OptionalKey<ImageName> = OptionalKey::new(
    "BRAIN_IMAGE",
    ImageName::from_str,
    "A published brain image. With it, bh builds nothing and needs no repository.",
);
pub const BRAIN_BASE_IMAGE: Key<ImageName> = Key::new(
    "BRAIN_BASE_IMAGE",
    "public.ecr.aws/docker/library/debian:trixie-slim",
    ImageName::from_str,
    "The base image. It needs glibc, and /bin/sh if the brain calls Anthropic's API with no gateway.",
);
pub const BRAIN_BINARY: OptionalKey<PathBuf> = OptionalKey::new(
    "BRAIN_BINARY",
    parse::path,
    "The bh to put in the image: a Linux executable for NODE_ARCH, or the .tar.gz of a release.",
);
pub const BUILDER_IMAGE: Key<ImageName> = Key::new(
    "BUILDER_IMAGE",
    "public.ecr.aws/docker/library/rust:1.95-bookworm",
    ImageName::from_str,
    "Compiles bh for the image when this executable cannot run there.",
);
pub const NPM_REGISTRY: OptionalKey<Endpoint> = OptionalKey::new(
    "NPM_REGISTRY",
    Endpoint::from_str,
    "An npm registry to fetch Claude Code from. Default: the one in your npm settings, else Anthropic's download.",
);
pub const NODE_ARCH: Key<Arch> =
    Key::new("NODE_ARCH", "amd64", parse::choice, "The architecture of the node that runs the brain.");

// A team's store

pub const STORE: OptionalKey<StoreAddress> = OptionalKey::new(
    "STORE",
    StoreAddress::from_str,
    "Keep sessions, change sets, audit logs and runs in a bucket, as s3://BUCKET/PREFIX. Default: a local folder.",
);
pub const STORE_REGION: OptionalKey<String> =
    OptionalKey::new("STORE_REGION", parse::text, "The bucket's region. Default: AWS_REGION.");
pub const STORE_PROFILE: OptionalKey<String> =
    OptionalKey::new("STORE_PROFILE", parse::text, "The AWS profile with the bucket's keys. Default: AWS_PROFILE.");
pub const STORE_ENDPOINT: OptionalKey<Endpoint> =
    OptionalKey::new("STORE_ENDPOINT", Endpoint::from_str, "The bucket's server, if that is not Amazon S3.");

// Runs and approvals

pub const DETACHED_RUNS: Key<Switch> = Key::new(
    "DETACHED_RUNS",
    "off",
    parse::choice,
    "With on, the install can run Jobs for `bh drive --detach`. A schedule in bh.toml implies this.",
);
pub const RUNS_IMAGE: Key<ImageName> = Key::new(
    "RUNS_IMAGE",
    "public.ecr.aws/docker/library/buildpack-deps:trixie-scm",
    ImageName::from_str,
    "The image that a run's bh is copied into. It needs glibc, certificates and git.",
);
pub const RUNS_ACCESS_KEY_ID: OptionalKey<SecretString> =
    OptionalKey::secret("RUNS_ACCESS_KEY_ID", "The key with which runs reach STORE, unless they have a role for that.");
pub const RUNS_SECRET_ACCESS_KEY: OptionalKey<SecretString> =
    OptionalKey::secret("RUNS_SECRET_ACCESS_KEY", "The secret of that key.");
pub const APPROVAL_WEBHOOK: OptionalKey<SecretString> = OptionalKey {
    parse: parse::secret_url,
    ..OptionalKey::secret("APPROVAL_WEBHOOK", "A URL that is sent a POST when a call waits for approval.")
};

// What verify dials

pub const PROBE_DNS_NAME: Key<String> =
    Key::new("PROBE_DNS_NAME", "amazonaws.com", parse::host_name, "A name that the cluster's DNS resolves.");
pub const PROBE_TCP: Key<SocketAddr> =
    Key::new("PROBE_TCP", "1.1.1.1:443", parse::socket_address, "An outside TCP service that ordinary pods can reach.");
pub const PROBE_TCP6: Key<SocketAddr> = Key::new(
    "PROBE_TCP6",
    "[2606:4700:4700::1111]:443",
    parse::socket_address,
    "The same over IPv6, dialled when the hands have an IPv6 address.",
);
pub const PROBE_UDP: Key<SocketAddr> =
    Key::new("PROBE_UDP", "1.1.1.1:53", parse::socket_address, "An outside DNS server that ordinary pods can reach.");
pub const PROBE_METADATA: Key<SocketAddr> =
    Key::new("PROBE_METADATA", "169.254.169.254:80", parse::socket_address, "The instance metadata endpoint.");
pub const PROBE_DENIAL: Key<DenialMode> =
    Key::new("PROBE_DENIAL", "drop", parse::choice, "How the cluster denies a connection. k3s and kube-router reject.");
pub const PROBE_TIMEOUT: Key<Duration> =
    Key::new("PROBE_TIMEOUT", "3s", parse::duration, "How long silence must last to count as a denial.");

// Deadlines

pub const REQUEST_TIMEOUT: Key<Duration> =
    Key::new("REQUEST_TIMEOUT", "30s", parse::duration, "For one call to AWS or Kubernetes, retries included.");
pub const WAIT_TIMEOUT: Key<Duration> = Key::new(
    "WAIT_TIMEOUT",
    "10m",
    parse::duration,
    "For pods to start, objects to go and a stalled build or push to move.",
);

// Logs

pub const BRAIN_LOG: OptionalKey<LogLevel> =
    OptionalKey::new("BRAIN_LOG", parse::choice, "How much the brain logs, for `bh logs`. Default: info.");
