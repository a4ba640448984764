//! The settings that take one word from a list. A variant's word is its name in kebab case.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

pub const SHARED_KERNEL_CONSENT: &str = "the-hands-may-share-the-nodes-kernel";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Platform {
    Eks,
    Kubernetes,
}

/// What enforces network policies on EKS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum PolicyEnforcer {
    VpcCni,
    Other,
}

/// Whether the operator's registry login may go into the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum PullSecretMode {
    /// It goes in when the registry refuses anonymous pulls.
    Auto,
    Never,
}

/// The operator's consent to run the hands with no sandbox runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SharedKernel {
    #[value(name = SHARED_KERNEL_CONSENT)]
    Allowed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum EgressMode {
    Open,
    Restricted,
}

/// Whether `setup` asks the cluster if it would admit the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AdmissionCheck {
    DryRun,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

/// How the cluster denies a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DenialMode {
    /// The packets vanish.
    Drop,
    /// The connection is refused at once.
    Reject,
}

/// A processor architecture, as Docker and Kubernetes name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// How much the brain logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Warn,
    Info,
    Debug,
}

impl LogLevel {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Warn => "warn",
            Self::Info => "info",
            Self::Debug => "debug",
        }
    }
}
