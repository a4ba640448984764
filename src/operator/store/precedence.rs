//! Which of two versions of a run's record the bucket keeps.

use serde::{Deserialize, Serialize};

/// The fields of a record that decide this, in the order in which they count. The greater version stays.
///
/// A machine that was cut off sends its version late, and the revision alone cannot tell that it knows less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Precedence {
    pub recovery: Option<RecoveryOutcome>,
    pub revision: u64,
}

/// What has become of work that a run left in its sandbox.
///
/// `Collected` is the greater, because to a machine that comes second the released sandbox looks lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryOutcome {
    Lost,
    Collected,
}
