//! Bounds how much a session's sandboxes can make the brain write to its audit log, whose disk all sessions share.

use std::time::Duration;

use tokio::time::Instant;

pub const REQUESTS_PER_HOUR: usize = 30_000;
/// A request counts once more for each time that its URL is this long.
const URL_BYTES_PER_REQUEST: usize = 256;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Within,
    /// This request is the first too many. Its refusal is the last that is recorded in this hour.
    JustUsedUp,
    UsedUp,
}

pub struct Allowance {
    hour_started: Instant,
    used: usize,
}

impl Allowance {
    pub fn new() -> Self {
        Self { hour_started: Instant::now(), used: 0 }
    }

    pub fn take(&mut self, url_bytes: usize) -> Standing {
        if self.hour_started.elapsed() >= HOUR {
            *self = Self::new();
        }
        if self.used > REQUESTS_PER_HOUR {
            return Standing::UsedUp;
        }
        self.used += 1 + url_bytes / URL_BYTES_PER_REQUEST;
        if self.used > REQUESTS_PER_HOUR { Standing::JustUsedUp } else { Standing::Within }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn long_urls_use_the_allowance_up_sooner_and_the_next_hour_renews_it() {
        let mut allowance = Allowance::new();
        for _ in 0..REQUESTS_PER_HOUR / 2 {
            assert_eq!(allowance.take(URL_BYTES_PER_REQUEST), Standing::Within);
        }
        assert_eq!([allowance.take(1), allowance.take(1)], [Standing::JustUsedUp, Standing::UsedUp]);
        tokio::time::advance(HOUR).await;
        assert_eq!(allowance.take(1), Standing::Within);
    }
}
