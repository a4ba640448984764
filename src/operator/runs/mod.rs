//! A run is one attempt at a task: a `bh drive`, or a Kubernetes Job that does the same with nobody watching.
//!
//! There is no controller. A Job holds its own order, finds its own place in the queue, and keeps its own record.

pub mod budget;
mod fate;
mod history;
mod id;
mod job;
mod merge;
mod order;
pub mod output;
mod parcel;
pub mod queue;
mod record;
mod recorder;
mod records;
pub mod repository;
#[cfg(test)]
mod tests;
mod totals;

pub use fate::{PendingRecord, WorkFate};
pub use history::StoredHistory;
pub use id::RunId;
pub use job::{Jobs, MAX_QUEUE_TIME, RunJob, give_input, give_order, job_deadline_seconds};
pub use order::{FORMAT as ORDER_FORMAT, Order, Task};
pub use parcel::{Brief, Parcel, ParcelPlace};
pub use record::{RecoveryOutcome, RunRecord, Status};
pub use recorder::Recorder;
pub use records::Records;
pub use totals::{Total, Totals};
