//! Tests of the `.env` syntax.

use super::*;

fn values(bytes: &[u8]) -> Vec<String> {
    parse(bytes).into_iter().map(|entry| entry.value.unwrap()).collect()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn apostrophes_in_trailing_comments_lose_no_key() {
    let file = "CLUSTER_NAME=          # which one\n\
                AWS_PROFILE=           # the team's\n\
                KUBE_CONTEXT=          # the machine's\n\
                NAMESPACE=a  # it's\n\
                AWS_REGION=b\n";
    assert_eq!(values(file.as_bytes()), ["", "", "", "a", "b"]);
}

#[test]
fn an_ambiguous_value_is_refused_with_its_cause() {
    for (text, cause) in [
        ("$HOME", SyntaxError::ShellExpansion),
        ("\"${X:-d}\"", SyntaxError::ShellExpansion),
        ("`id`", SyntaxError::ShellExpansion),
        ("a b", SyntaxError::Space),
        ("x# c", SyntaxError::TouchingComment),
        ("#c", SyntaxError::TouchingComment),
        ("“a”", SyntaxError::TypographicQuote),
        ("it's", SyntaxError::InnerQuote),
        ("\"a\"b", SyntaxError::TextAfterQuote),
        ("~/bh", SyntaxError::Tilde),
        (r#""C:\Users""#, SyntaxError::UnknownEscape),
    ] {
        assert_eq!(parse(format!("K={text}").as_bytes())[0].value, Err(cause), "{text}");
    }
}

#[test]
fn an_assignment_in_another_language_still_shows_its_key() {
    for line in
        ["KEY: a", "KEY: a b=c", "KEY a", "\"KEY\": \"a\",", "set KEY=a", "$env:KEY = 'a'", "KEY ?= a", "KEY := a"]
    {
        let entry = &parse(line.as_bytes())[0];
        assert_eq!((entry.key.as_str(), entry.is_assignment()), ("KEY", false), "{line}");
    }
}

#[test]
fn a_quoted_value_takes_the_next_lines_only_if_it_is_closed() {
    let quoted = |file: &str| parse(file.as_bytes()).iter().map(|entry| entry.is_quoted).collect::<Vec<_>>();
    for quote in QUOTES {
        assert_eq!(quoted(&format!("A={quote}one\nB=2\nthree{quote} # c\nC=3")), [false, true, true, false]);
        assert_eq!(quoted(&format!("A={quote}one\nB=2\nC={quote}3{quote}")), [false; 3]);
        assert_eq!(quoted(&format!("A={quote}one\nB=2")), [false; 2]);
    }
}

#[test]
fn quotes_protect_what_is_inside() {
    let file = [r"A='$x # y\'", r#"B="a \" \$b" # c"#, r"C=C:\bh"].join("\n");
    assert_eq!(values(file.as_bytes()), [r"$x # y\", "a \" $b", r"C:\bh"]);
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let entry = &parse(&utf16("# é\nA=1", to_bytes))[0];
        assert_eq!((entry.key.as_str(), &entry.value), ("A", &Err(SyntaxError::Nul)));
    }
}

#[test]
fn a_legacy_code_page_is_harmless_in_a_comment_and_refused_in_a_value() {
    assert_eq!(values(b"# caf\xe9\nA=1"), ["1"]);
    assert_eq!(parse(b"A=caf\xe9")[0].value, Err(SyntaxError::Undecodable));
}

#[test]
fn two_joined_files_may_each_have_a_byte_order_mark() {
    assert_eq!(values("\u{feff}A=1\n\u{feff}B=2".as_bytes()), ["1", "2"]);
}

#[test]
fn any_spelling_of_a_file_reads_the_same() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let newline = pick(&["\n", "\r\n", "\r"]);
        let mut text = String::new();
        let mut expected = Vec::new();
        for _ in 0..6 {
            let prefix = pick(&["", "  ", "export ", "\texport\t"]);
            let key = pick(&["A", "B_2", "exported"]);
            let equals = pick(&["=", " = ", "=\u{a0}"]);
            let quote = pick(&["", "'", "\""]);
            let value = match quote {
                "" => pick(&["", "x", "a=b:c/é"]),
                _ => pick(&["", "a b", "a # b", "é="]),
            };
            let comment = pick(&["", " ", " # it's", "  # \"x", "\t#$y"]);
            let next_line = pick(&["", "# don't", "  "]);
            text += &format!("{prefix}{key}{equals}{quote}{value}{quote}{comment}{newline}{next_line}{newline}");
            expected.push((key.to_owned(), Ok(value.to_owned())));
        }
        let marked = format!("\u{feff}{text}");
        let bytes = match pick(&["utf-8", "utf-8 marked", "utf-16le", "utf-16be"]) {
            "utf-8" => text.clone().into_bytes(),
            "utf-8 marked" => marked.into_bytes(),
            "utf-16le" => utf16(&marked, u16::to_le_bytes),
            _ => utf16(&marked, u16::to_be_bytes),
        };
        let read: Vec<_> = parse(&bytes).into_iter().map(|entry| (entry.key, entry.value)).collect();
        assert_eq!(read, expected, "seed {seed}: {text:?}");
    }
}

#[test]
fn noise_never_panics_and_never_drops_a_line() {
    let alphabet: Vec<char> = "a=#'\"\\$ é`".chars().collect();
    for seed in 0..5000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let length = rng.usize(..12);
        let noise: String = (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
        let next = &parse(format!("A={noise}\nB=2").as_bytes())[1];
        assert_eq!((next.line, next.key.as_str(), next.value.as_deref()), (2, "B", Ok("2")), "{noise}");
        assert!(!next.is_quoted, "{noise}");
    }
}
