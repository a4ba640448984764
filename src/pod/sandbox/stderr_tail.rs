//! Keeps the end of what a program prints on stderr, which is where it says why it has failed.

use std::sync::Mutex;

const KEPT_BYTES: usize = 1024;

#[derive(Default)]
pub struct StderrTail(Mutex<Vec<u8>>);

impl StderrTail {
    pub fn push(&self, more: &[u8]) {
        let mut kept = self.0.lock().unwrap();
        kept.extend_from_slice(more);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).trim().to_owned()
    }
}
