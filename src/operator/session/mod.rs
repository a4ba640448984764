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
mod requirements;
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
pub use baseline::report_packing;
pub use control::{SandboxControl, SessionStatus};
pub use ending::SessionEnd;
pub use events::Observer;
pub use history::{AuditHealth, Forgotten, forget_conversation, sync_audit_log};
pub use local_store::{InstallFolder, LocalStore};
pub use options::{AgentChoice, Delivery, PackedElsewhere, SessionKind, SessionOptions, SessionServices, TurnLimits};
pub use place::{SessionPlace, StoreKind, file_names};
pub use record::SessionRecord;
pub use requirements::Requirements;
pub use state::{SessionState, Stage};
pub use store::{AuditLogs, LockedSession, SessionName, SessionStore, TakenOver};
pub use uncollected::UncollectedRun;
pub use view::SessionView;
