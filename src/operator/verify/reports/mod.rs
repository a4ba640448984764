//! A run, for a terminal, a CI system and a reviewer.

mod html;
mod junit;
mod text;

pub use html::html;
pub use junit::junit;
pub use text::{manual, terminal};

use crate::shared::text::printable;

/// Evidence comes from the hands, so it stays text in XML and HTML.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
