//! The log of calls, retries, reconnects and renewals, on both sides.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::env::env_var;

/// The variable that sets how much is logged.
pub const LEVEL_VARIABLE: &str = "BH_LOG";

#[derive(Debug, thiserror::Error)]
#[error("{LEVEL_VARIABLE} must be one of: off, warn, info, debug")]
pub struct InvalidLevel;

/// One entry. The brain prints it as a line of JSON, so that no text in it can pass for another line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    pub time: Timestamp,
    pub level: String,
    pub message: String,
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} {:5} {}", self.time, self.level, self.message)
    }
}

/// The level that `BH_LOG` asks for, if it is set.
pub fn level_from_environment() -> Result<Option<LevelFilter>, InvalidLevel> {
    match env_var(LEVEL_VARIABLE) {
        Some(level) => level.parse().map(Some).map_err(|_| InvalidLevel),
        None => Ok(None),
    }
}

/// Sends every entry at `level` or above to `sink`, for the rest of the process.
pub fn start(level: LevelFilter, sink: impl Fn(LogEntry) + Send + Sync + 'static) {
    tracing::subscriber::set_global_default(subscriber(level, sink)).expect("logging is started once");
}

/// Only `bh`'s own entries pass. Libraries log whole requests and answers, which hold secrets.
fn subscriber(level: LevelFilter, sink: impl Fn(LogEntry) + Send + Sync + 'static) -> impl Subscriber + Send + Sync {
    let own_entries = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(own_entries).with(SinkLayer(sink))
}

struct SinkLayer<F>(F);

impl<S: Subscriber, F: Fn(LogEntry) + 'static> Layer<S> for SinkLayer<F> {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut message), event).expect("a string takes any text");
        let level = event.metadata().level().as_str().to_lowercase();
        self.0(LogEntry { time: Timestamp::now(), level, message });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn only_our_own_entries_at_the_level_are_logged() {
        let (sender, entries) = mpsc::channel();
        let sink = move |entry: LogEntry| sender.send(format!("{} {}", entry.level, entry.message)).unwrap();
        tracing::subscriber::with_default(subscriber(LevelFilter::INFO, sink), || {
            tracing::info!(attempt = 2, "retrying");
            tracing::debug!("a call");
            tracing::error!(target: "kube_client", "the body of a Secret");
        });
        assert_eq!(entries.try_iter().collect::<Vec<_>>(), ["info retrying attempt=2"]);
    }
}
