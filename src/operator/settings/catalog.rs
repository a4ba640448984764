//! The settings in the order in which the help, the manual and `.env.example` show them.

use super::key::KeyInfo;
use super::keys;

pub struct Group {
    pub title: &'static str,
    pub keys: &'static [KeyInfo],
}

pub const GROUPS: &[Group] = &[
    Group {
        title: "The install",
        keys: &[
            keys::CLUSTER_NAME.info,
            keys::AWS_REGION.info,
            keys::AWS_PROFILE.info,
            keys::KUBE_CONTEXT.info,
            keys::NAMESPACE.info,
            keys::BEDROCK_MODEL_ID.info,
            keys::ECR_REPOSITORY.info,
            keys::POD_IDENTITY_ROLE_NAME.info,
        ],
    },
    Group {
        title: "AWS",
        keys: &[
            keys::ROLE_PATH.info,
            keys::PERMISSIONS_BOUNDARY.info,
            keys::BEDROCK_ENDPOINT.info,
            keys::NETWORK_POLICY_ENFORCER.info,
        ],
    },
    Group {
        title: "Other clusters",
        keys: &[
            keys::PLATFORM.info,
            keys::IMAGE_REPOSITORY.info,
            keys::PULL_SECRET.info,
            keys::ANTHROPIC_API_KEY.info,
            keys::BEDROCK_API_KEY.info,
            keys::ANTHROPIC_MODEL_ID.info,
            keys::ANTHROPIC_ENDPOINT.info,
            keys::SHARED_KERNEL.info,
        ],
    },
    Group {
        title: "The hands",
        keys: &[
            keys::RUNTIME_CLASS.info,
            keys::POOL_SIZE.info,
            keys::HANDS_IMAGE.info,
            keys::SANDBOXD_IMAGE.info,
            keys::HANDS_CPU.info,
            keys::HANDS_MEMORY.info,
            keys::HANDS_STORAGE.info,
            keys::HANDS_STORAGE_CLASS.info,
            keys::SESSION_TTL.info,
            keys::WORKSPACE_CHECKPOINT.info,
            keys::NETWORK_SETTLE_TIME.info,
        ],
    },
    Group {
        title: "Ceilings that the model cannot raise",
        keys: &[
            keys::HANDS_MEMORY_LIMIT.info,
            keys::HANDS_WORKSPACE_SIZE.info,
            keys::HANDS_INPUT_SIZE.info,
            keys::HANDS_CPU_LIMIT.info,
            keys::HANDS_BANDWIDTH.info,
            keys::MAX_COMMAND_TIME.info,
            keys::MAX_SANDBOX_LIFETIME.info,
            keys::SANDBOX_LEASE.info,
            keys::MAX_SANDBOXES_PER_SESSION.info,
            keys::MAX_SANDBOXES.info,
            keys::BRAIN_MEMORY_LIMIT.info,
            keys::BRAIN_CPU_LIMIT.info,
        ],
    },
    Group {
        title: "Nodes and admission",
        keys: &[
            keys::HANDS_NODE_SELECTOR.info,
            keys::HANDS_TOLERATIONS.info,
            keys::BRAIN_NODE_SELECTOR.info,
            keys::BRAIN_TOLERATIONS.info,
            keys::BRAIN_CPU.info,
            keys::BRAIN_MEMORY.info,
            keys::ADMISSION_CHECK.info,
        ],
    },
    Group {
        title: "What the agent may do",
        keys: &[
            keys::TOML_FILE.info,
            keys::POLICY_FILE.info,
            keys::HTTP_DESTINATIONS.info,
            keys::HANDS_EGRESS.info,
            keys::BRAIN_EGRESS.info,
            keys::BRAIN_EGRESS_RANGES.info,
        ],
    },
    Group {
        title: "The brain image",
        keys: &[
            keys::BRAIN_IMAGE.info,
            keys::BRAIN_BASE_IMAGE.info,
            keys::BRAIN_BINARY.info,
            keys::BUILDER_IMAGE.info,
            keys::NPM_REGISTRY.info,
            keys::NODE_ARCH.info,
        ],
    },
    Group {
        title: "A team's store",
        keys: &[keys::STORE.info, keys::STORE_REGION.info, keys::STORE_PROFILE.info, keys::STORE_ENDPOINT.info],
    },
    Group {
        title: "Runs and approvals",
        keys: &[
            keys::DETACHED_RUNS.info,
            keys::RUNS_IMAGE.info,
            keys::RUNS_ACCESS_KEY_ID.info,
            keys::RUNS_SECRET_ACCESS_KEY.info,
            keys::APPROVAL_WEBHOOK.info,
        ],
    },
    Group {
        title: "What verify dials",
        keys: &[
            keys::PROBE_DNS_NAME.info,
            keys::PROBE_TCP.info,
            keys::PROBE_TCP6.info,
            keys::PROBE_UDP.info,
            keys::PROBE_METADATA.info,
            keys::PROBE_DENIAL.info,
            keys::PROBE_TIMEOUT.info,
        ],
    },
    Group { title: "Deadlines", keys: &[keys::REQUEST_TIMEOUT.info, keys::WAIT_TIMEOUT.info] },
    Group { title: "Logs", keys: &[keys::BRAIN_LOG.info] },
];

pub fn all() -> impl Iterator<Item = &'static KeyInfo> {
    GROUPS.iter().flat_map(|group| group.keys)
}
