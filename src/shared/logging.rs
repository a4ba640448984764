//! The log of calls, retries, reconnects and renewals, on both sides.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Span, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::env::env_var;
use super::ids::SessionId;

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

/// A span whose entries name their session. It has the highest level, so that it is on whenever anything is logged.
pub fn session_span(session: &SessionId) -> Span {
    tracing::error_span!("session", %session)
}

/// Only `bh`'s own entries pass. Libraries log whole requests and answers, which hold secrets.
fn subscriber(level: LevelFilter, sink: impl Fn(LogEntry) + Send + Sync + 'static) -> impl Subscriber + Send + Sync {
    let own_entries = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(SinkLayer(sink)).with(own_entries)
}

struct SinkLayer<F>(F);

/// The fields of a span, which end each entry that is logged inside it.
struct SpanFields(String);

impl<F: Fn(LogEntry) + 'static> Layer<Registry> for SinkLayer<F> {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let span = context.span(id).expect("the registry knows a span that it has just made");
        span.extensions_mut().insert(SpanFields(as_text(attributes)));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let mut message = as_text(event);
        for span in context.event_scope(event).into_iter().flatten() {
            if let Some(SpanFields(fields)) = span.extensions().get() {
                message = format!("{message} {fields}");
            }
        }
        let level = event.metadata().level().as_str().to_lowercase();
        self.0(LogEntry { time: Timestamp::now(), level, message });
    }
}

fn as_text(fields: impl RecordFields) -> String {
    let mut text = String::new();
    DefaultFields::new().format_fields(Writer::new(&mut text), fields).expect("a string takes any text");
    text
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
            session_span(&"s-1".parse().unwrap()).in_scope(|| tracing::warn!("gone"));
            tracing::error!(target: "kube_client", "the body of a Secret");
        });
        assert_eq!(entries.try_iter().collect::<Vec<_>>(), ["info retrying attempt=2", "warn gone session=s-1"]);
    }
}
