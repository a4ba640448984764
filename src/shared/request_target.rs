//! The one form in which a policy sees a request's path and query, so that no other spelling can dodge a rule.

use itertools::Itertools;
use percent_encoding::percent_decode_str;

/// Servers disagree on what these mean in a path.
const AMBIGUOUS_IN_PATHS: [char; 4] = ['\\', ';', '?', '#'];
/// A query parameter whose name holds one of these words is taken for a secret.
const SECRET_WORDS: [&str; 8] =
    ["signature", "token", "secret", "password", "credential", "apikey", "api_key", "api-key"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("the path is not UTF-8")]
    NotUtf8,
    #[error(r"the path has a dot segment, a doubled escape, or one of \ ; ? #, which servers read in different ways")]
    Ambiguous,
}

/// Decodes a path, and drops its doubled and trailing slashes. An encoded slash counts as one, as many servers have it.
pub fn canonical_path(written: &str) -> Result<String, PathError> {
    let decoded = percent_decode_str(written).decode_utf8().map_err(|_| PathError::NotUtf8)?;
    let segments: Vec<&str> = decoded.split('/').filter(|segment| !segment.is_empty()).collect();
    let has_dot_segment = segments.iter().any(|segment| matches!(*segment, "." | ".."));
    let has_odd_character = decoded.contains(AMBIGUOUS_IN_PATHS) || decoded.contains(char::is_control);
    if has_dot_segment || has_odd_character || has_escape(&decoded) {
        return Err(PathError::Ambiguous);
    }
    Ok(format!("/{}", segments.join("/")))
}

/// Decodes each name and value. Only what would change the query's structure, or is no text, stays encoded.
pub fn canonical_query(written: &str) -> String {
    let canonical = |parameter: &str| match parameter.split_once('=') {
        Some((name, value)) => format!("{}={}", decode(name).replace('=', "%3D"), decode(value)),
        None => decode(parameter).replace('=', "%3D"),
    };
    written.split('&').filter(|parameter| !parameter.is_empty()).map(canonical).join("&")
}

/// Hides the secret values in a canonical query. A presigned URL is a credential, which no log may hold.
pub fn masked_query(canonical: &str) -> String {
    let mask = |parameter: &str| match parameter.split_once('=') {
        Some((name, _)) if is_secret(&name.to_lowercase()) => format!("{name}=removed"),
        _ => parameter.to_owned(),
    };
    canonical.split('&').map(mask).join("&")
}

pub fn has_escape(text: &str) -> bool {
    escaped_bytes(text).next().is_some()
}

/// Whether a text has an escape that no canonical query has.
pub fn has_needless_escape(text: &str) -> bool {
    let is_text = percent_decode_str(text).decode_utf8().is_ok();
    escaped_bytes(text).any(|byte| (byte.is_ascii() || is_text) && byte != b'=' && !stays_encoded(byte.into()))
}

fn escaped_bytes(text: &str) -> impl Iterator<Item = u8> {
    let decode = |after_sign: &str| hex::decode(after_sign.get(..2)?).ok()?.pop();
    text.split('%').skip(1).filter_map(decode)
}

fn decode(written: &str) -> String {
    let bytes: Vec<u8> = percent_decode_str(&written.replace('+', " ")).collect();
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if stays_encoded(character) {
                text += &format!("%{:02X}", character as u8);
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    text
}

fn stays_encoded(character: char) -> bool {
    matches!(character, '%' | '&') || character.is_ascii_control()
}

fn is_secret(name: &str) -> bool {
    name == "sig" || SECRET_WORDS.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_is_one() {
        for path in ["/a/b+", "//a///b+/", "/%61/b%2B", "/a%2Fb+", "/%2fa/b%2b"] {
            assert_eq!(canonical_path(path).unwrap(), "/a/b+", "{path}");
        }
        assert_eq!(canonical_path("/100%25.txt").unwrap(), "/100%.txt");
    }

    #[test]
    fn a_path_that_servers_disagree_on_is_refused() {
        for path in ["/a/../b", "/a%2F%2e%2e%2Fb", "/./a", "/a/b;x", "/a/%252e", "/a%00", "/a%5Cb", "/a%3Fb"] {
            assert_eq!(canonical_path(path), Err(PathError::Ambiguous), "{path}");
        }
        assert_eq!(canonical_path("/%c0%ae"), Err(PathError::NotUtf8));
    }

    #[test]
    fn a_query_is_decoded_and_keeps_its_structure() {
        assert_eq!(canonical_query("%66orce=%74rue&&q=a+b%20c%2B&caf%c3%a9"), "force=true&q=a b c+&café");
        assert_eq!(canonical_query("a=1%26b%3d2&x%3dy=%0a%ff%25"), "a=1%26b=2&x%3Dy=%0A%FF%25");
    }

    #[test]
    fn a_secret_is_masked_in_any_spelling() {
        let query = canonical_query("a=1&X-Amz-Signature=abc&%74oken=x%26y");
        assert_eq!(masked_query(&query), "a=1&X-Amz-Signature=removed&token=removed");
    }

    #[test]
    fn no_way_of_encoding_changes_the_canonical_form() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..2000 {
            let length = random.usize(..8);
            let text: String =
                (0..length).map(|_| random.choice(['a', 'b', '2', '.', '/', '%', ';', 'é', ' ']).unwrap()).collect();
            let mut encode = |byte: u8| {
                let may_stay = byte.is_ascii_graphic() && byte != b'%' && random.bool();
                if may_stay { char::from(byte).to_string() } else { format!("%{byte:02x}") }
            };
            let [one, other] = [(); 2].map(|()| text.bytes().map(&mut encode).join(""));
            assert_eq!(canonical_path(&one), canonical_path(&other), "{one} {other}");
            assert_eq!(canonical_query(&one), canonical_query(&other), "{one} {other}");
        }
    }
}
