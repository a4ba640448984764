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
const SECRET_ENDINGS: &[&str] = &[".env", ".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".tfstate"];
/// Variants and backups of settings files start like these.
const ENV_FILE_STARTS: &[&str] = &[".env.", "bh.env."];
/// A file such as `.env.example` shows the names of settings, and not their values.
const EXAMPLE_ENDINGS: &[&str] = &[".example", ".sample", ".template"];

/// How much of a file is searched for a private key.
const SEARCHED_BYTES: u64 = 8192;
const KEY_HEADERS: &[&str] = &["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"];
/// A PEM file is searched to its end, since a key may follow a long chain of certificates.
const MAX_PEM_BYTES: u64 = 4 << 20;
const PEM_BLOCK_START: &str = "-----BEGIN ";
const PUBLIC_PEM_LABELS: &[&str] =
    &["CERTIFICATE", "TRUSTED CERTIFICATE", "CERTIFICATE REQUEST", "X509 CRL", "PUBLIC KEY", "RSA PUBLIC KEY"];
/// SSH2's keys, OpenSSL's text form and PuTTY's keys have no PEM block.
const OTHER_KEY_SIGNS: &[&str] = &["private key", "private-key", "private-lines"];
/// Key material is a run of at least `MIN_KEY_CHARS` base64 characters within `KEY_WINDOW_BYTES` of a header.
const MIN_KEY_CHARS: usize = 48;
const KEY_WINDOW_BYTES: usize = 200;

pub fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_env_file = ENV_FILE_STARTS.iter().any(|start| name.starts_with(start)) && !ends_with_any(EXAMPLE_ENDINGS);
    is_env_file || SECRET_NAMES.contains(&name.as_str()) || ends_with_any(SECRET_ENDINGS)
}

/// Reads as much of the file at `path` as `holds_a_secret` needs.
pub fn read_start(path: &str, content: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(SEARCHED_BYTES as usize);
    content.take(if is_pem(path) { MAX_PEM_BYTES } else { SEARCHED_BYTES }).read_to_end(&mut start)?;
    Ok(start)
}

/// A `.pem` file counts as a secret unless it is seen to be public. Any other file counts only for a private key.
pub fn holds_a_secret(path: &str, start: &[u8]) -> bool {
    if is_pem(path) { !is_public_pem(start) } else { holds_a_private_key(start) }
}

pub fn is_pem(path: &str) -> bool {
    path.to_lowercase().ends_with(".pem")
}

fn is_public_pem(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let blocks: Vec<&str> = text.split(PEM_BLOCK_START).skip(1).collect();
    let is_public = |block: &&str| block.split_once('-').is_some_and(|(label, _)| PUBLIC_PEM_LABELS.contains(&label));
    let is_whole = (start.len() as u64) < MAX_PEM_BYTES;
    let lowercase = text.to_lowercase();
    let has_other_key = OTHER_KEY_SIGNS.iter().any(|sign| lowercase.contains(sign));
    is_whole && !has_other_key && !blocks.is_empty() && blocks.iter().all(is_public)
}

/// Looks for a PEM header with key material after it. Source code that only mentions the header does not count.
fn holds_a_private_key(start: &[u8]) -> bool {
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
    use super::*;

    #[test]
    fn a_pem_file_is_public_only_if_every_block_in_it_is() {
        let block = |label: &str| format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", "A".repeat(64));
        let is_secret = |text: &str| holds_a_secret("a.PEM", &read_start("a.PEM", text.as_bytes()).unwrap());
        let chain = format!("# Issuer\n{}", block("CERTIFICATE").repeat(1000));
        assert!(!is_secret(&chain));
        assert!(is_secret(&format!("{chain}{}", block("OpenVPN Static key V1"))));
        assert!(is_secret(&format!("{chain}Private-Key: (2048 bit)")));
        assert!(is_secret("raw key material"));
    }

    #[test]
    fn either_settings_file_is_a_secret_and_its_example_is_not() {
        for file in [".env", "bh.env"] {
            let names = ["", ".bak", ".prod", ".example"].map(|ending| format!("{file}{ending}"));
            assert_eq!(names.map(|name| is_named_like_a_secret(&name)), [true, true, true, false], "{file}");
        }
    }
}
