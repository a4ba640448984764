//! Digests, in the form in which `bh` stores and shows them.

use sha2::{Digest, Sha256};

/// The SHA-256 of `bytes`, in lowercase hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// As much of a digest as a person needs in order to compare two.
pub fn abbreviated(digest: &str) -> &str {
    const DIGITS: usize = 12;
    digest.get(..DIGITS).unwrap_or(digest)
}

/// Whether `text` has the form of a SHA-256 in hexadecimal.
pub fn is_sha256(text: &str) -> bool {
    text.len() == 2 * Sha256::output_size() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
