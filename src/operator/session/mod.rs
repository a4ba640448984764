//! Work that outlasts one job in the brain: a folder in a sandbox, a conversation, and a name that keeps both.

mod active;
pub mod audit_log;
mod control;
mod events;
mod history;
mod local_store;
mod options;
mod project;
mod record;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod view;
mod workspace;

pub use active::ActiveSession;
pub use audit_log::LocalAuditLogs;
pub use control::{SandboxControl, SessionStatus};
pub use local_store::LocalStore;
pub use options::{SessionKind, SessionOptions, SessionServices, TurnLimits};
pub use state::SessionState;
pub use store::{LockedSession, SessionName, SessionStore};
pub use view::SessionView;
