//! Settings: taken from flags, the environment and `.env`, and parsed once into types.

pub mod catalog;
mod choices;
mod destinations;
mod envfile;
mod error;
mod example;
mod key;
pub mod keys;
mod model;
pub mod parse;
mod ranges;
mod read;
mod reader;
mod sources;
mod values;

pub use choices::{Arch, DenialMode, LogLevel, Platform, PullSecretMode, SHARED_KERNEL_CONSENT};
pub use destinations::CREDENTIAL_PREFIX;
pub use error::SettingsError;
pub use example::env_file;
pub use key::KeyInfo;
pub use model::{
    AwsSettings, BrainEgress, HandsSettings, ImageSettings, ImageSource, ModelKey, ModelSettings, ProbeSettings,
    Provider, Settings,
};
pub use ranges::Range;
pub use sources::{DEFAULT_FILE, Flags, Origin, Sources};
pub use values::{Cpu, Endpoint, ImageName, Size};

#[cfg(test)]
mod tests;
