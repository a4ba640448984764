//! Probes: the scripts in `templates/probes`, run in the hands and in short-lived pods that serve as controls.

mod agent;
mod dial;
mod dialer;
mod gateway;
mod pods;
mod readings;
mod script;

pub use agent::{AgentReading, CallKind, ModelAnswer, ModelCall};
pub use dial::{Denial, Dial, got_through, judge_denial};
pub use dialer::Dialer;
pub use gateway::{GatewayAnswer, GatewayOutcome, GatewayReading, GatewayRequest};
pub use pods::{LISTENER_PORT, PROBE_APP, ProbeModel, ProbePod, ProbePods};
pub use readings::{
    FolderRequest, FolderSize, KernelFacts, MetadataAnswers, Mount, SandboxLimits, SecretsFound, kernel, kubelet,
    limits, metadata, secrets,
};
pub use script::{agent_command, gateway_command};
