//! Settings: taken from flags, the environment and `.env`, and parsed once into types.

mod brain_memory;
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

pub use choices::{Arch, DenialMode, Platform, PullSecretMode, SHARED_KERNEL_CONSENT};
pub use destinations::CREDENTIAL_PREFIX;
pub use error::SettingsError;
pub use example::env_file;
pub use key::KeyInfo;
pub use model::{AwsSettings, BrainEgress, ImageSettings, ImageSource, ModelKey, ProbeSettings, Provider, Settings};
pub use sources::{DEFAULT_FILE, Flags, Origin, Sources};
pub use values::{Endpoint, Size};

#[cfg(test)]
mod tests;
