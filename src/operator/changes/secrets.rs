//! Recognises files that probably hold a secret, by their name or by how they start.

use std::io::{self, Read};

use memchr::memmem;

const SECRET_NAMES: &[&str] = &[
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".envrc",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "kubeconfig",
];
const SECRET_ENDINGS: &[&str] = &[".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".tfstate"];
/// Variants and backups of settings files start like these.
const ENV_FILE_STARTS: &[&str] = &[".env.", "bh.env."];
/// A file such as `.env.example` shows the names of settings, and not their values.
const EXAMPLE_ENDINGS: &[&str] = &[".example", ".sample", ".template"];

/// How much of a file is searched for a private key.
const SEARCHED_BYTES: u64 = 8192;
const KEY_HEADERS: &[&str] = &["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"];
/// Key material is a run of at least `MIN_KEY_CHARS` base64 characters within `KEY_WINDOW_BYTES` of a header.
const MIN_KEY_CHARS: usize = 48;
const KEY_WINDOW_BYTES: usize = 200;

pub fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_env_file = ENV_FILE_STARTS.iter().any(|start| name.starts_with(start)) && !ends_with_any(EXAMPLE_ENDINGS);
    is_env_file || SECRET_NAMES.contains(&name.as_str()) || ends_with_any(SECRET_ENDINGS)
}

/// Reads as much of a file as `holds_a_private_key` needs.
pub fn read_start(content: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    content.take(SEARCHED_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

/// Looks for a PEM header with key material after it. Source code that only mentions the header does not count.
pub fn holds_a_private_key(start: &[u8]) -> bool {
    let mut header_offsets = KEY_HEADERS.iter().flat_map(|header| memmem::find_iter(start, header));
    header_offsets.any(|offset| has_key_material(&start[offset..]))
}

fn has_key_material(from_header: &[u8]) -> bool {
    let window = &from_header[..from_header.len().min(KEY_WINDOW_BYTES)];
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    window.split(|byte| !is_base64(byte)).any(|run| run.len() >= MIN_KEY_CHARS)
}

#[cfg(test)]
mod tests {
    use super::is_named_like_a_secret;

    #[test]
    fn either_settings_file_is_a_secret_and_its_example_is_not() {
        for file in [".env", "bh.env"] {
            let names = ["", ".bak", ".prod", ".example"].map(|ending| format!("{file}{ending}"));
            assert_eq!(names.map(|name| is_named_like_a_secret(&name)), [true, true, true, false], "{file}");
        }
    }
}
