//! Compares times that come from different clocks.

use std::time::Duration;

use jiff::Timestamp;

/// The time from `start` to `end`. Clocks differ, so one that would be negative counts as none.
pub fn elapsed(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_time_passes_backwards() {
        let start = Timestamp::UNIX_EPOCH;
        let end = start + Duration::from_secs(5);
        assert_eq!(elapsed(start, end), Duration::from_secs(5));
        assert_eq!(elapsed(end, start), Duration::ZERO);
    }
}
