//! Settings: taken from flags, the environment and files, and parsed once into types.

mod agents;
mod brain_memory;
pub mod catalog;
mod choices;
mod declared;
mod destinations;
mod envfile;
mod error;
mod example;
mod file;
mod hands;
mod hands_memory;
mod key;
pub mod keys;
mod mcp_servers;
mod model;
mod names;
pub mod parse;
mod placement;
mod ranges;
mod read;
mod reader;
mod remote;
mod roles;
mod schedules;
mod sources;
mod store;
mod toml_file;
mod tool_files;
mod values;

pub use choices::{AdmissionCheck, Arch, DenialMode, LogLevel, Platform, PullSecretMode, SHARED_KERNEL_CONSENT};
pub use declared::read_mcp_servers;
pub use destinations::CREDENTIAL_PREFIX;
pub use error::SettingsError;
pub use example::{env_example, env_file};
pub use file::{OWN_FILE, file_to_write, keys_in_shared_file};
pub use key::KeyInfo;
pub use model::{
    AwsSettings, BrainEgress, CpuShare, HandsSettings, ImageSettings, ImageSource, Instructions, ModelKey,
    ProbeSettings, Provider, RoleSettings, RunnerSettings, Settings,
};
pub use placement::{ARCH_LABEL, Placement};
pub use read::read_store_settings;
pub use schedules::{DailyBudget, Repository, Schedule, ScheduleName};
pub use sources::{Flags, Origin, Sources};
pub use store::StoreSettings;
pub use tool_files::check_tool_files;
pub use values::{Endpoint, FLOAT_ERROR, Size};

#[cfg(test)]
mod tests;
