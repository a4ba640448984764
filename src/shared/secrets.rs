//! Tells the secret parts of a credential from those that are a name or an ordinary word.

use base64::prelude::*;

/// A shorter part of a credential, such as `Bearer`, is too common to remove.
const MIN_SECRET_BYTES: usize = 8;
/// No word is this long, and few names are.
const MIN_TOKEN_BYTES: usize = 20;
/// A service that takes its token in the user's place asks for one of these as the password.
const FILLER_PASSWORDS: [&str; 5] = ["", "x", "X", "x-oauth-basic", "api_token"];
/// JSON in base64 starts like this. The first two parts of a JWT do, and many tokens share them.
const ENCODED_JSON_START: &str = "eyJ";

/// The texts by which a header's value, such as `Bearer abc` or `session=abc`, could be recognised and used.
pub fn secrets_in(value: &str) -> Vec<String> {
    let last_word = value.split_whitespace().next_back().unwrap_or(value);
    let mut secrets = vec![value, last_word];
    let decoded = BASE64_STANDARD.decode(last_word).ok().and_then(|login| String::from_utf8(login).ok());
    if let Some(login) = &decoded
        && let Some((user, password)) = login.split_once(':')
    {
        secrets.push(login);
        let user_is_token =
            user.len() >= MIN_TOKEN_BYTES && !user.contains(['@', '.']) && mixes_letters_and_digits(user);
        let has_filler = FILLER_PASSWORDS.contains(&password);
        if user_is_token || has_filler {
            secrets.push(user);
            secrets.extend(random_parts(user));
        }
        if !has_filler {
            secrets.push(password);
            secrets.extend(random_parts(password));
        }
    }
    secrets.extend(random_parts(value));
    secrets.extend(longest_field(value));
    secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).map(str::to_owned).collect()
}

/// The fields and the runs of letters and digits that do not look like words. No escaping of punctuation changes a run.
fn random_parts(text: &str) -> impl Iterator<Item = &str> {
    let fields = text.split([' ', '=', ';', ',', ':', '"']).filter(|field| !field.contains('@'));
    let own_parts =
        fields.clone().flat_map(|field| field.split('.')).filter(|part| !part.starts_with(ENCODED_JSON_START));
    let runs = own_parts.flat_map(|field| field.split(|character: char| !character.is_ascii_alphanumeric()));
    fields.chain(runs).filter(|part| part.len() >= MIN_TOKEN_BYTES || mixes_letters_and_digits(part))
}

/// In a list of `name=value` in which no value looks random, the longest is taken for the secret.
fn longest_field(text: &str) -> Option<&str> {
    if random_parts(text).any(|part| part.len() >= MIN_SECRET_BYTES) {
        return None;
    }
    let values = text.split([' ', ';', ',']).filter_map(|pair| Some(pair.split_once('=')?.1.trim_matches('"')));
    values.max_by_key(|value| value.len())
}

fn mixes_letters_and_digits(text: &str) -> bool {
    text.contains(|character: char| character.is_ascii_digit()) && text.contains(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn basic(login: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(login))
    }

    #[track_caller]
    fn assert_secret_is(value: &str, secret: &str, ordinary: &[&str]) {
        let secrets = secrets_in(value);
        assert!(secrets.iter().any(|found| found == secret), "{secrets:?}");
        assert!(!secrets.iter().any(|found| ordinary.contains(&found.as_str())), "{secrets:?}");
    }

    #[test]
    fn the_user_of_a_login_is_no_secret_unless_it_is_a_token() {
        let user = "deployer2024@examplecorp.test";
        assert_secret_is(&basic(&format!("{user}:Zq81xT0p")), "Zq81xT0p", &[user, "deployer2024", "examplecorp"]);
        assert_secret_is(
            &basic("x-access-token:correct-elephant"),
            "correct-elephant",
            &["x-access-token", "elephant"],
        );
        assert_secret_is(&basic("sk_test_4eC39HqLyjWDarjt:"), "4eC39HqLyjWDarjt", &[]);
        assert_secret_is(&basic("short.token:x-oauth-basic"), "short.token", &["x-oauth-basic"]);
    }

    #[test]
    fn the_words_in_a_token_or_a_list_are_no_secrets() {
        let header = "eyJhbGciOiJIUzI1NiJ9";
        assert_secret_is(&format!("Bearer {header}.eyJzdWIiOiIxIn0.Zq81xT0pLm44"), "Zq81xT0pLm44", &[header]);
        assert_secret_is("Bearer production_Zq81xT0pLm44", "Zq81xT0pLm44", &["production"]);
        assert_secret_is(
            "Token user=jennifer, key=Zq81xT0p, stage=production",
            "Zq81xT0p",
            &["jennifer", "production"],
        );
        assert_secret_is("session=abcdefghijk; language=japanese", "abcdefghijk", &["language", "japanese"]);
    }
}
