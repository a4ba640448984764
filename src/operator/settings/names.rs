//! Tells a setting's name from a misspelling of one, and both from the names of other programs.

use itertools::Itertools;
use strsim::damerau_levenshtein;

use super::destinations::credential_name;
use super::{catalog, keys, store};

/// Marks a name as `bh`'s own.
pub const PREFIX: &str = "BH_";
/// Names that start like these are `bh`'s even without the prefix.
const OWN_WORDS: [&str; 3] = ["HANDS_", "BRAIN_", "SANDBOXD_"];
const SEPARATORS: [char; 2] = ['_', '-'];

/// Up to this length, a word with one letter replaced is another abbreviation, as ACR is beside ECR.
const MAX_ABBREVIATION_LENGTH: usize = 3;
/// Up to this length, a word with another first letter is another word, as TRAIN is beside BRAIN.
const MAX_SHORT_WORD_LENGTH: usize = 5;
/// From this length, a word may have two slips.
const MIN_LONG_WORD_LENGTH: usize = 9;

/// A name this close to a key resembles it. A long name is allowed one more edit for each 12 letters.
const MAX_EDITS: usize = 2;
const LETTERS_PER_EXTRA_EDIT: usize = 12;
/// A shorter name is part of a key too often by chance.
const MIN_PARTIAL_NAME_LENGTH: usize = 5;
/// Nothing longer resembles a key, and comparing it would take long.
const MAX_NAME_LENGTH: usize = 64;

/// The setting or the credential that `name` sets, which is the name without its prefix.
pub fn setting(name: &str) -> Option<&str> {
    let bare = without_prefix(name);
    let is_known = catalog::all().any(|key| key.name == bare) || credential_name(bare).is_some();
    is_known.then_some(bare)
}

/// Whether a name in a place that other programs share is one of theirs, although it is like one of the store's.
///
/// `value` is `None` if it cannot be read.
pub fn is_another_programs(name: &str, value: Option<&str>) -> bool {
    if name.starts_with(PREFIX) || value.is_some_and(store::is_s3) {
        return false;
    }
    let is_store_key = |key: &str| key.starts_with(keys::STORE.info.name);
    match setting(name) {
        Some(key) if key == keys::STORE.info.name => value != Some(""),
        Some(key) => is_store_key(key) && value.is_none(),
        None => mistyped(name).is_some_and(is_store_key),
    }
}

/// The key that `name` was meant to be, where it could also be another program's.
pub fn mistyped(name: &str) -> Option<&'static str> {
    let name = comparable(name)?;
    // A numbered name, such as AWS_REGION2, is deliberate.
    let is_numbered = name.ends_with(|c: char| c.is_ascii_digit());
    key_names().find(|key| if is_numbered { *key == name } else { is_slip_of_name(&name, key) })
}

/// The key that `name` was meant to be, where it can only have been meant for `bh`.
pub fn resembled(name: &str) -> Option<&'static str> {
    let name = comparable(name)?;
    // So short a key is two edits from many words, such as STAGE.
    let may_be_meant = |key: &&str| *key != keys::STORE.info.name || is_slip_of_name(&name, key);
    let closest = key_names().filter(may_be_meant).min_by_key(|key| damerau_levenshtein(key, &name))?;
    if damerau_levenshtein(closest, &name) <= MAX_EDITS + name.len() / LETTERS_PER_EXTRA_EDIT {
        return Some(closest);
    }
    if name.len() < MIN_PARTIAL_NAME_LENGTH {
        return None;
    }
    key_names().find(|key| key.starts_with(&name) || key.ends_with(&name))
}

/// Whether the name itself shows that it is meant for `bh`.
pub fn is_own(name: &str) -> bool {
    name.starts_with(PREFIX) || OWN_WORDS.iter().any(|word| name.starts_with(word))
}

fn key_names() -> impl Iterator<Item = &'static str> {
    catalog::all().map(|key| key.name)
}

fn without_prefix(name: &str) -> &str {
    name.strip_prefix(PREFIX).unwrap_or(name)
}

fn comparable(name: &str) -> Option<String> {
    (name.len() <= MAX_NAME_LENGTH).then(|| without_prefix(&name.to_uppercase()).to_owned())
}

/// Names are compared word by word, since SES_REGION is as few edits from AWS_REGION as a misspelling is.
fn is_slip_of_name(name: &str, key: &str) -> bool {
    let typed_words = name.split(SEPARATORS).collect_vec();
    let words = key.split(SEPARATORS).collect_vec();
    if typed_words.len() != words.len() {
        return typed_words.concat() == words.concat();
    }
    typed_words.iter().zip(words).all(|(typed, word)| is_slip_of_word(typed, word))
}

fn is_slip_of_word(typed: &str, word: &str) -> bool {
    let max_edits = if word.len() >= MIN_LONG_WORD_LENGTH { 2 } else { 1 };
    if damerau_levenshtein(typed, word) > max_edits {
        return false;
    }
    let has_same_letters = typed.chars().sorted().eq(word.chars().sorted());
    let is_other_abbreviation = word.len() <= MAX_ABBREVIATION_LENGTH && typed.len() == word.len();
    let is_other_word = word.len() <= MAX_SHORT_WORD_LENGTH && typed.chars().next() != word.chars().next();
    has_same_letters || !(is_other_abbreviation || is_other_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_of_the_fingers_finds_its_key() {
        for (name, key) in [
            ("NAMESPCE", "NAMESPACE"),
            ("NAMSPCE", "NAMESPACE"),
            ("NAME_SPACE", "NAMESPACE"),
            ("BH_NAMESAPCE", "NAMESPACE"),
            ("cluster_name", "CLUSTER_NAME"),
            ("CLUSTER-NAME", "CLUSTER_NAME"),
            ("CLUSTR_NAM", "CLUSTER_NAME"),
            ("ASW_REGION", "AWS_REGION"),
            ("POOL_SIZW", "POOL_SIZE"),
            ("POLICY_FLIE", "POLICY_FILE"),
            ("HTTP_DESTINATION", "HTTP_DESTINATIONS"),
        ] {
            assert_eq!(mistyped(name), Some(key), "{name}");
        }
    }

    #[test]
    fn everyday_names_of_other_programs_are_no_slips() {
        let names = "API_KEY REGION TIMEOUT ENDPOINT MODEL_ID IMAGE STORAGE NAME DATABASE_URL ANTHROPIC_MODEL \
            ANTHROPIC_API_URL SESSION_KEY SESSION_URL DB_POOL_SIZE SES_REGION AKS_REGION AWS_REGION2 ACR_REPOSITORY \
            ROOT_PATH FILE_PATH NODE_ARGS CLUSTER_MODE API_TIMEOUT MAIL_TIMEOUT REQUEST_TIMEOUT_MS TRAIN_LOG \
            TRAIN_IMAGE BUILD_IMAGE";
        for name in names.split_whitespace() {
            assert_eq!(mistyped(name), None, "{name}");
        }
    }

    #[test]
    fn a_name_that_is_meant_for_bh_may_be_further_off() {
        assert_eq!(resembled("REGION"), Some("AWS_REGION"));
        assert_eq!(resembled("BH_CLUSTER"), Some("CLUSTER_NAME"));
        assert_eq!(resembled("HANDS_MEM"), Some("HANDS_MEMORY"));
        for name in ["DATABASE_URL", "NAME", "BH_LOG"] {
            assert_eq!(resembled(name), None, "{name}");
        }
    }
}
