//! A run as a terminal, a script, a CI system and a reviewer each want it, and the manual's page on the checks.

mod diagram;
mod html;
mod json;
mod junit;
mod manual;
mod terminal;
#[cfg(test)]
mod tests;

pub use html::html;
pub use json::json;
pub use junit::junit;
pub use manual::manual;
pub use terminal::terminal;
