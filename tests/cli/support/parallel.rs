//! Runs a test's cases side by side, for those that spend their time waiting for a deadline.

use std::sync::Mutex;
use std::thread;

const THREADS: usize = 8;

/// Checks every case, and fails if any does.
pub fn in_parallel<T: Send>(cases: Vec<T>, check: impl Fn(T) + Sync) {
    assert!(!cases.is_empty(), "there are no cases");
    let cases = Mutex::new(cases);
    let next_case = || cases.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                while let Some(case) = next_case() {
                    check(case);
                }
            });
        }
    });
}
