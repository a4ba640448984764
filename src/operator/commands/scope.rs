//! Which settings each command can honour.

use crate::operator::settings::{KeyInfo, catalog, keys};

/// These say where the install is, and how to reach it.
pub const TARGET_KEYS: &[KeyInfo] = &[
    keys::CLUSTER_NAME.info,
    keys::AWS_REGION.info,
    keys::AWS_PROFILE.info,
    keys::KUBE_CONTEXT.info,
    keys::NAMESPACE.info,
    keys::PLATFORM.info,
    keys::REQUEST_TIMEOUT.info,
];
const STORE_KEYS: &[KeyInfo] =
    &[keys::STORE.info, keys::STORE_REGION.info, keys::STORE_PROFILE.info, keys::STORE_ENDPOINT.info];
/// The store falls back on these.
const AWS_KEYS: &[KeyInfo] = &[keys::AWS_REGION.info, keys::AWS_PROFILE.info, keys::REQUEST_TIMEOUT.info];
const WAIT_KEYS: &[KeyInfo] = &[keys::WAIT_TIMEOUT.info];
const SESSION_KEYS: &[KeyInfo] = &[keys::SESSION_TTL.info, keys::WORKSPACE_CHECKPOINT.info];
/// `setup` probes enforcement too, but only between two pods.
const DENIAL_KEYS: &[KeyInfo] = &[keys::PROBE_DENIAL.info, keys::PROBE_TIMEOUT.info];
const DIALLED_KEYS: &[KeyInfo] = &[
    keys::PROBE_DNS_NAME.info,
    keys::PROBE_TCP.info,
    keys::PROBE_TCP6.info,
    keys::PROBE_UDP.info,
    keys::PROBE_METADATA.info,
];
/// A check compares each of these with the install.
const VERIFIED_KEYS: &[KeyInfo] = &[
    keys::BEDROCK_MODEL_ID.info,
    keys::TOML_FILE.info,
    keys::POLICY_FILE.info,
    keys::HTTP_DESTINATIONS.info,
    keys::HANDS_EGRESS.info,
    keys::BRAIN_EGRESS.info,
];
/// These name what an install has outside its namespace.
const RESOURCE_KEYS: &[KeyInfo] = &[
    keys::ECR_REPOSITORY.info,
    keys::POD_IDENTITY_ROLE_NAME.info,
    keys::IMAGE_REPOSITORY.info,
    keys::BRAIN_IMAGE.info,
];
const PREPARING_KEYS: &[KeyInfo] = &[
    keys::NETWORK_POLICY_ENFORCER.info,
    keys::HANDS_STORAGE.info,
    keys::HANDS_STORAGE_CLASS.info,
    keys::TOML_FILE.info,
];
const PUBLISHING_KEYS: &[KeyInfo] = &[
    keys::AWS_REGION.info,
    keys::AWS_PROFILE.info,
    keys::PLATFORM.info,
    keys::IMAGE_REPOSITORY.info,
    keys::BRAIN_BASE_IMAGE.info,
    keys::BRAIN_BINARY.info,
    keys::BUILDER_IMAGE.info,
    keys::NPM_REGISTRY.info,
    keys::NODE_ARCH.info,
    keys::DETACHED_RUNS.info,
    keys::REQUEST_TIMEOUT.info,
];

/// What a command does with settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// It writes them to a file.
    Init,
    /// It makes the install that they describe, or says what that would be.
    Setup,
    Prepare,
    Verify,
    Cleanup,
    /// It looks for installs, whatever their namespace.
    List,
    Prune,
    Publish,
    /// It works in a sandbox, and may keep it.
    Session,
    /// It waits for a change to a sandbox, or for the brain's journal.
    Wait,
    /// It waits for the brain, and uses no store.
    Approve,
    /// It only needs to reach the install.
    Connect,
    /// It reads the sessions in the store, and looks at their sandboxes.
    Look,
    /// It needs only the store.
    Store,
    /// It needs only what `bh.toml` declares.
    Declarations,
    /// It reads none.
    Offline,
}

impl Scope {
    /// `command` is the words that follow `bh`.
    pub fn of(command: &str) -> Self {
        match command {
            "init" => Self::Init,
            "setup" | "doctor" | "status" | "render" => Self::Setup,
            "prepare" => Self::Prepare,
            "verify" => Self::Verify,
            "cleanup" => Self::Cleanup,
            "installs list" => Self::List,
            "installs prune" => Self::Prune,
            "image push" => Self::Publish,
            "drive" | "run" | "mcp" | "sessions exec" | "changes recover" => Self::Session,
            "sessions suspend" | "sessions resume" | "sessions delete" | "audit" => Self::Wait,
            "runs list" | "runs show" | "runs logs" | "runs wait" | "runs cancel" | "runs start" | "runs prune" => {
                Self::Wait
            }
            "sessions list" | "sessions show" => Self::Look,
            "approvals list" | "approvals body" | "approvals allow" | "approvals deny" => Self::Approve,
            "logs" => Self::Connect,
            "changes list" | "changes show" | "changes apply" | "changes export" | "changes import"
            | "changes drop" | "store copy" | "store sync" | "audit --local" => Self::Store,
            "policy check" | "policy replay" | "policy schema" => Self::Declarations,
            _ => Self::Offline,
        }
    }

    pub fn honours(self, key: &KeyInfo) -> bool {
        match self {
            Self::Init => true,
            _ if STORE_KEYS.contains(key) => self.uses_store(),
            Self::Store => AWS_KEYS.contains(key),
            Self::Prepare | Self::List | Self::Prune if *key == keys::NAMESPACE.info => false,
            Self::Prepare => is_among(key, &[TARGET_KEYS, WAIT_KEYS, PREPARING_KEYS]),
            Self::Setup => !is_among(key, &[SESSION_KEYS, DIALLED_KEYS]),
            Self::Verify => is_among(key, &[TARGET_KEYS, WAIT_KEYS, VERIFIED_KEYS, DIALLED_KEYS, DENIAL_KEYS]),
            Self::Cleanup => is_among(key, &[TARGET_KEYS, WAIT_KEYS, RESOURCE_KEYS]),
            Self::Publish => is_among(key, &[PUBLISHING_KEYS, WAIT_KEYS]),
            Self::Session => is_among(key, &[TARGET_KEYS, WAIT_KEYS, SESSION_KEYS]),
            Self::Wait | Self::Approve | Self::Prune => is_among(key, &[TARGET_KEYS, WAIT_KEYS]),
            Self::Connect | Self::Look | Self::List => is_among(key, &[TARGET_KEYS]),
            Self::Declarations => *key == keys::TOML_FILE.info,
            Self::Offline => false,
        }
    }

    /// Whether the command works with the install as it is, whatever the settings say that it should be.
    pub fn uses_live_install(self) -> bool {
        matches!(self, Self::Verify | Self::Session | Self::Wait | Self::Approve | Self::Look | Self::Connect)
    }

    /// A command that can destroy sandboxes first collects the work in them, which the store has on record.
    fn uses_store(self) -> bool {
        let destroys = matches!(self, Self::Setup | Self::Cleanup | Self::Prune);
        destroys || matches!(self, Self::Session | Self::Wait | Self::Look | Self::Store)
    }
}

/// The settings that take effect only when `setup` puts them into the install.
pub fn install_keys() -> impl Iterator<Item = &'static KeyInfo> {
    catalog::all()
        .filter(|key| Scope::Setup.honours(key) && !is_among(key, &[TARGET_KEYS, WAIT_KEYS, DENIAL_KEYS, STORE_KEYS]))
}

fn is_among(key: &KeyInfo, lists: &[&[KeyInfo]]) -> bool {
    lists.iter().any(|list| list.contains(key))
}
