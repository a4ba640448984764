//! Keeps the reasons for which a sandbox's requests have failed, since pip and npm do not show them.

use std::sync::Mutex;

use crate::shared::text::{one_line, shorten};
use crate::shared::tools::Denial;

/// Further reasons are only in the audit log.
const MAX_REASONS: usize = 10;
const MAX_TEXT_CHARS: usize = 400;

#[derive(Default)]
pub struct Denials(Mutex<Vec<Denial>>);

impl Denials {
    /// Any of the texts may quote what a program has sent.
    pub fn add(&self, request: &str, reason: &str, to_allow: Option<&str>) {
        let tidy = |text: &str| one_line(&shorten(text, MAX_TEXT_CHARS));
        let reason = tidy(reason);
        let mut denials = self.0.lock().expect("nothing panics while it holds the denials");
        if let Some(earlier) = denials.iter_mut().find(|earlier| earlier.reason == reason) {
            earlier.count += 1;
        } else if denials.len() < MAX_REASONS {
            denials.push(Denial { request: tidy(request), count: 1, reason, to_allow: to_allow.map(tidy) });
        }
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<Denial> {
        std::mem::take(&mut self.0.lock().expect("nothing panics while it holds the denials"))
    }
}
