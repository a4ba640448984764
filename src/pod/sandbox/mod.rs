//! A session's sandboxes: claims through the Kubernetes API, and commands and files through sandboxd.

mod access;
mod attached;
mod background;
mod ceilings;
mod claim_state;
mod claims;
mod command;
mod connections;
mod endpoint;
mod environment;
mod error;
#[cfg(test)]
pub mod fake;
mod files;
mod lines;
mod output;
mod path;
mod piped;
mod process;
mod sandboxd;
mod sandboxes;
mod session;
mod stderr_tail;
#[cfg(test)]
mod tests;
mod token_probe;

pub use access::ClusterAccess;
pub use attached::{AttachedOutput, attach};
pub use command::run_captured;
pub use endpoint::{Endpoint, Ports};
pub use environment::with_only;
pub use error::SandboxError;
pub use files::{DirectoryEntry, FileError, FileStart, Files};
pub use lines::{Excerpt, ExcerptEnd, LineRange};
pub use output::CapturedOutput;
pub use path::{PathError, WorkspacePath};
pub use piped::{Piped, run_piped};
pub use process::Variables;
pub use sandboxd::Sandboxd;
pub use sandboxes::Sandboxes;
pub use session::Session;
pub use stderr_tail::StderrTail;
pub use token_probe::token_answers;
