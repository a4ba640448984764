//! Work that outlasts one job in the brain: a folder in a sandbox, a conversation, and a name that keeps both.

mod active;
pub mod audit_log;
mod baseline;
mod briefing;
mod checkpoints;
mod control;
mod ending;
mod events;
mod guard;
mod history;
mod hold;
mod input;
mod local_store;
mod options;
mod place;
mod preparing;
mod record;
mod scheduling;
mod shell;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod threat;
mod uncollected;
mod view;
mod work;
mod workspace;

pub use active::ActiveSession;
pub use audit_log::LocalAuditLogs;
pub use control::{SandboxControl, SessionStatus};
pub use events::Observer;
pub use history::{Forgotten, forget_conversation};
pub use local_store::{InstallFolder, LocalStore};
pub use options::{AgentChoice, SessionKind, SessionOptions, SessionServices, TurnLimits};
pub use place::{SessionPlace, StoreKind, file_names};
pub use record::SessionRecord;
pub use state::{SessionState, Stage};
pub use store::{LockedSession, SessionName, SessionStore};
pub use uncollected::UncollectedRun;
pub use view::SessionView;
