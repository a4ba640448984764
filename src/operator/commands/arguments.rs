//! Parsers for arguments that several commands take.

use std::time::Duration;

use crate::operator::settings::parse;

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse::duration(text).map_err(|expected| format!("expected {expected}"))
}
