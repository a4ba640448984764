//! Keeps a result small enough for the client to show it.

use serde::Serialize;

use crate::shared::tools::limits::MAX_RESULT_BYTES;

/// JSON spends up to six bytes on a control character, so the length of a text says little about this.
pub fn json_length(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).expect("a result is plain data").len()
}

pub fn fits(result: &impl Serialize) -> bool {
    json_length(result) <= MAX_RESULT_BYTES
}

/// The next amount of text to try, after a result with `amount` did not fit.
pub fn shrink(amount: usize) -> usize {
    amount * 2 / 3
}
