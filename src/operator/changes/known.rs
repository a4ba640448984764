//! Remembers what a sandbox's files held, so that a file which has not changed need not be fetched.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::file_state::FileState;
use super::listing::{Listing, Stamp};
use super::snapshot::Snapshot;

/// Each entry is the digest of a path, a stamp, and what the path held while it had that stamp.
///
/// An entry that is missing or out of date only means that a file is fetched again.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KnownFiles(HashSet<u64>);

impl KnownFiles {
    /// `listing` must have been made after `sent` was unpacked, and before anything else ran in the sandbox.
    pub fn after_upload(sent: &Snapshot, listing: &Listing) -> Self {
        let mut known = Self::default();
        for (path, file) in &listing.files {
            if let Some(stamp) = &file.stamp
                && let Some(state) = sent.state(path)
            {
                known.learn(path, stamp, state);
            }
        }
        known
    }

    pub(super) fn learn(&mut self, path: &str, stamp: &Stamp, state: &FileState) {
        self.0.insert(entry(path, stamp, state));
    }

    /// Whether the file at `path`, which now has `stamp`, is known to hold `state`.
    pub(super) fn holds(&self, path: &str, stamp: &Stamp, state: &FileState) -> bool {
        self.0.contains(&entry(path, stamp, state))
    }
}

fn entry(path: &str, Stamp(stamp): &Stamp, state: &FileState) -> u64 {
    let digest = Sha256::digest(format!("{path}\0{stamp}\0{}\0{}", state.mode, state.sha256));
    u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}
