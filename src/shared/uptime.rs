//! Tells from sandboxd's uptime whether it has restarted.

use std::time::Duration;

/// sandboxd reports its uptime in whole seconds, and the answer takes time to arrive.
const ROUNDING: Duration = Duration::from_secs(2);
/// The sandbox's clock may run this much slower than ours.
const CLOCK_DRIFT: f64 = 1.001;

/// Whether a sandboxd with this `uptime` must have started after a moment that lies `elapsed` in the past.
pub fn restarted_since(uptime: Duration, elapsed: Duration) -> bool {
    uptime.mul_f64(CLOCK_DRIFT) + ROUNDING < elapsed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_and_drift_are_not_a_restart() {
        let restarted =
            |uptime, elapsed| restarted_since(Duration::from_secs(uptime), Duration::from_secs_f64(elapsed));
        assert!(!restarted(0, 0.99));
        assert!(!restarted(86_390, 86_400.0));
        assert!(restarted(0, 3.0));
        assert!(restarted(80_000, 86_400.0));
    }
}
