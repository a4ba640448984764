//! Every setting, once. Flags, validation, `.env.example` and the settings page all come from this table.

use super::rules::Rule;
use super::rules::Rule::*;

pub const SHARED_KERNEL_CONSENT: &str = "the-hands-may-share-the-nodes-kernel";

pub struct Key {
    pub name: &'static str,
    pub default: &'static str,
    pub rule: Rule,
    pub help: &'static str,
}

const fn key(name: &'static str, default: &'static str, rule: Rule, help: &'static str) -> Key {
    Key { name, default, rule, help }
}

impl Key {
    /// Secrets have no flag, since argument lists are visible to other users.
    pub fn flag(&self) -> Option<String> {
        (!matches!(self.rule, Secret)).then(|| self.name.to_lowercase().replace('_', "-"))
    }
}

#[rustfmt::skip]
pub const GROUPS: &[(&str, &[Key])] = &[
    ("The install", &[
        key("CLUSTER_NAME", "", ClusterName, "The EKS cluster. Required on EKS."),
        key("AWS_REGION", "us-west-2", Region, "The region of the cluster, the repository and the model."),
        key("AWS_PROFILE", "", Text, "The AWS profile, if not the default credentials."),
        key("KUBE_CONTEXT", "", Text, "A kubeconfig context. Without it, bh reaches the EKS cluster with a token that it signs itself. The current context is never used."),
        key("NAMESPACE", "brain-and-hands", Namespace, "The namespace, which names the install."),
        key("BEDROCK_MODEL_ID", "us.anthropic.claude-sonnet-5-5", Text, "The ID or ARN of the inference profile that the brain may invoke."),
        key("ECR_REPOSITORY", "", Repository, "The repository for the brain image. Default: the namespace's name."),
        key("POD_IDENTITY_ROLE_NAME", "", RoleName, "The brain's IAM role. Default: the namespace's name followed by -brain."),
    ]),
    ("AWS", &[
        key("ROLE_PATH", "/", RolePath, "The IAM path of a new role."),
        key("PERMISSIONS_BOUNDARY", "", PolicyArn, "A permissions boundary for the role."),
        key("BEDROCK_ENDPOINT", "", Url, "The Bedrock runtime endpoint that the brain calls, such as a VPC endpoint."),
        key("NETWORK_POLICY_ENFORCER", "vpc-cni", OneOf(&["vpc-cni", "other"]), "With other (Calico, Cilium), setup probes enforcement and does not read the VPC CNI's settings."),
    ]),
    ("Other clusters", &[
        key("PLATFORM", "eks", OneOf(&["eks", "kubernetes"]), "With kubernetes, bh needs no AWS account."),
        key("IMAGE_REPOSITORY", "", Image, "Where to push the brain image, in place of ECR. Credentials come from the Docker config."),
        key("PULL_SECRET", "auto", OneOf(&["auto", "never"]), "With auto, Docker's credentials go into a pull secret when the brain image's registry refuses anonymous pulls."),
        key("ANTHROPIC_API_KEY", "", Secret, "The model's key with PLATFORM=kubernetes. Set this or BEDROCK_API_KEY."),
        key("BEDROCK_API_KEY", "", Secret, "A Bedrock API key, used with BEDROCK_MODEL_ID and AWS_REGION."),
        key("ANTHROPIC_MODEL_ID", "claude-sonnet-5-5", Text, "The model that goes with ANTHROPIC_API_KEY."),
        key("ANTHROPIC_ENDPOINT", "", Url, "A gateway in front of Anthropic's API."),
        key("SHARED_KERNEL", "", OneOf(&[SHARED_KERNEL_CONSENT]), "Set to the-hands-may-share-the-nodes-kernel to run the hands with no sandbox runtime. verify then fails its isolation checks."),
    ]),
    ("The hands", &[
        key("RUNTIME_CLASS", "isolated-sandbox", ObjectName, "The RuntimeClass of the hands: Nitro, Kata or gVisor."),
        key("POOL_SIZE", "1", Number(1, 1000), "How many sandboxes wait, booted."),
        key("HANDS_IMAGE", "public.ecr.aws/docker/library/python:3.12-slim", Image, "The image that commands run in. It needs sh; verify needs python3, and --workspace needs tar."),
        key("SANDBOXD_IMAGE", "registry.k8s.io/agent-sandbox/sandboxd:v1.0.10", Image, "The image that sandboxd is copied from."),
        key("HANDS_CPU", "1", Cpu, "A sandbox's CPU request."),
        key("HANDS_MEMORY", "2Gi", Bytes, "A sandbox's memory request. Nitro sizes the guest from it."),
        key("HANDS_STORAGE", "", Bytes, "Makes /workspace a volume of this size, so that sessions can be suspended. Each warm pod has one too."),
        key("HANDS_STORAGE_CLASS", "", ObjectName, "The StorageClass of that volume. Default: the cluster's."),
        key("SESSION_TTL", "8h", Duration, "How long a named session keeps its sandbox after its last use."),
    ]),
    ("Ceilings that the model cannot raise", &[
        key("HANDS_MEMORY_LIMIT", "", Bytes, "A sandbox's memory limit. Default: the largest of 2Gi, HANDS_MEMORY, and HANDS_WORKSPACE_SIZE plus 1Gi."),
        key("HANDS_WORKSPACE_SIZE", "1Gi", Bytes, "The size of /tmp, and of /workspace without HANDS_STORAGE. Both are held in the sandbox's memory."),
        key("MAX_COMMAND_TIME", "10m", Duration, "The longest that one command of the model's may run."),
        key("MAX_SANDBOX_LIFETIME", "24h", Duration, "The longest that a sandbox may exist."),
        key("SANDBOX_LEASE", "5m", Duration, "How long a sandbox lasts when nothing renews it. A running drive does."),
        key("MAX_SANDBOXES_PER_SESSION", "4", Number(1, 1000), "Sandboxes that one session may hold."),
        key("MAX_SANDBOXES", "64", Number(1, 100_000), "Sandboxes that the whole install may hold."),
    ]),
    ("What the agent may do", &[
        key("POLICY_FILE", "", Text, "A Dogwood policy for every tool call. Default: the eight sandbox tools, and no HTTP."),
        key("HTTP_DESTINATIONS", "", Destinations, "Origins for http_request, separated by commas. After one, private allows an inner address, and credential=NAME adds the header in HTTP_CREDENTIAL_NAME."),
        key("BRAIN_EGRESS", "open", OneOf(&["open", "restricted"]), "With restricted, the brain reaches only DNS, the Kubernetes API, Pod Identity, the hands, the model and the destinations."),
        key("BRAIN_EGRESS_RANGES", "", Ranges, "Address ranges that a restricted brain may reach, each with an optional :port. Needed where the cluster cannot limit by domain."),
    ]),
    ("The brain image", &[
        key("BRAIN_IMAGE", "", Image, "A published brain image. With it, bh needs neither Docker nor a repository."),
        key("BRAIN_BASE_IMAGE", "public.ecr.aws/docker/library/debian:trixie-slim", Image, "The base image. It needs glibc."),
        key("BRAIN_BINARY", "", Text, "A Linux bh for the nodes' architecture, to put in the image."),
        key("BUILDER_IMAGE", "public.ecr.aws/docker/library/rust:1.95-bookworm", Image, "Compiles bh for the image when this executable cannot run there."),
        key("NPM_REGISTRY", "", Url, "An npm mirror to fetch Claude Code from. Default: the public npm registry."),
        key("NODE_ARCH", "amd64", OneOf(&["amd64", "arm64"]), "The architecture of the node that runs the brain."),
    ]),
    ("What verify dials", &[
        key("PROBE_DNS_NAME", "amazonaws.com", Host, "A name that the cluster's DNS resolves."),
        key("PROBE_TCP", "1.1.1.1:443", Address, "An outside TCP service that ordinary pods can reach."),
        key("PROBE_TCP6", "[2606:4700:4700::1111]:443", Address, "The same over IPv6, dialled when the hands have an IPv6 address."),
        key("PROBE_UDP", "1.1.1.1:53", Address, "An outside DNS server that ordinary pods can reach."),
        key("PROBE_METADATA", "169.254.169.254:80", Address, "The instance metadata endpoint."),
        key("PROBE_DENIAL", "drop", OneOf(&["drop", "reject"]), "How the cluster denies a connection. k3s and kube-router reject."),
        key("PROBE_TIMEOUT", "3s", Duration, "How long silence must last to count as a denial."),
    ]),
    ("Deadlines", &[
        key("REQUEST_TIMEOUT", "30s", Duration, "For one call to AWS or Kubernetes, retries included."),
        key("WAIT_TIMEOUT", "10m", Duration, "For pods to start, objects to go and a stalled build or push to move."),
    ]),
];

pub fn all() -> impl Iterator<Item = &'static Key> {
    GROUPS.iter().flat_map(|(_, keys)| keys.iter())
}

pub fn find(name: &str) -> Option<&'static Key> {
    all().find(|key| key.name == name)
}

/// The key that `name` is probably a misspelling of.
pub fn nearest(name: &str) -> Option<&'static str> {
    let name = name.to_uppercase();
    let distance = |key: &&Key| strsim::damerau_levenshtein(key.name, &name);
    let closest = all().min_by_key(distance).filter(|key| distance(key) <= 2 + name.len() / 12);
    let longer = || all().find(|key| name.len() >= 5 && (key.name.starts_with(&name) || key.name.ends_with(&name)));
    closest.or_else(longer).map(|key| key.name)
}

/// A `.env` file that sets `chosen`, and shows every other key with its default.
pub fn file(chosen: &[(&str, String)]) -> String {
    let mut text = String::from(
        "# Settings for bh. Flags win over the environment, which wins over this file.\n# An empty value means the default.\n",
    );
    for (title, keys) in GROUPS {
        text += &format!("\n## {title}\n");
        for key in *keys {
            let line = match chosen.iter().find(|(name, _)| *name == key.name) {
                Some((_, value)) if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c)) => {
                    format!("{}={value}", key.name)
                }
                Some((_, value)) => {
                    format!("{}=\"{}\"", key.name, value.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
                }
                None => format!("# {}={}", key.name, key.default),
            };
            text += &format!("\n# {}\n{line}\n", key.help);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_passes_its_rule() {
        for key in all().filter(|key| !key.default.is_empty()) {
            assert_eq!(key.rule.check(key.default), Ok(()), "{}", key.name);
        }
    }

    #[test]
    fn misspellings_find_their_key() {
        assert_eq!(nearest("NAMESPCE"), Some("NAMESPACE"));
        assert_eq!(nearest("cluster_name"), Some("CLUSTER_NAME"));
        assert_eq!(nearest("REGION"), Some("AWS_REGION"));
        assert_eq!(nearest("DATABASE_URL"), None);
    }
}
