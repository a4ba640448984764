//! Reads a `.env` file as people write it.
//!
//! Lines are cut here and only a quoted value goes to dotenvy: given a whole file, it loses keys after a comment
//! with an apostrophe, expands variables and quotes the file in its errors.

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub line: usize,
    pub key: String,
    /// Why the value cannot be read, if so. That matters only when the key is one of ours.
    pub value: Result<String, &'static str>,
}

/// A line number and a cause. It never holds text from the file.
#[derive(Debug, PartialEq, Eq)]
pub struct Problem(pub usize, pub &'static str);

const UNCLOSED: &str = "a quote is not closed on this line";
const NOT_A_SHELL: &str = "the value has a $ or a backtick, and this file is not run by a shell: write the value out, or put it in single quotes";

fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let text = String::from_utf16(&pairs.iter().map(|pair| unit(*pair)).collect::<Vec<_>>());
        text.ok()
            .filter(|_| rest.is_empty())
            .ok_or(Problem(1, "the file looks like UTF-16 but is damaged: save it as UTF-8"))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(bytes, u16::from_be_bytes)?,
        // A comment saved in a legacy code page is harmless; a damaged value is refused below.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\u{1a}').to_owned())
}

fn quoted(raw: &str, quote: char) -> Result<String, &'static str> {
    let mut escaped = false;
    let closes = |c: char| {
        let closes = c == quote && !escaped;
        escaped = quote == '"' && c == '\\' && !escaped;
        closes
    };
    let end = raw[1..].find(closes).ok_or(UNCLOSED)? + 2;
    let (literal, rest) = raw.split_at(end);
    if !rest.trim_start().is_empty() && !rest.trim_start().starts_with('#') {
        return Err("there is text after the closing quote");
    }
    if quote == '\'' {
        return Ok(literal[1..end - 1].to_owned());
    }
    if literal.replace("\\\\", "").replace("\\$", "").contains(['$', '`']) {
        return Err(NOT_A_SHELL);
    }
    let parsed = dotenvy::from_read_iter(format!("K={literal}").as_bytes()).next();
    parsed
        .and_then(Result::ok)
        .map(|(_, value)| value)
        .ok_or("a backslash in double quotes starts an escape: use single quotes")
}

fn bare(raw: &str) -> Result<String, &'static str> {
    let comment = raw.char_indices().find(|&(at, c)| c == '#' && raw[..at].ends_with(char::is_whitespace));
    let value = raw[..comment.map_or(raw.len(), |(at, _)| at)].trim();
    match value {
        _ if value.contains(['$', '`']) => Err(NOT_A_SHELL),
        _ if value.contains(['“', '”', '‘', '’']) => Err("the value has typographic quotes: use plain ones"),
        _ if value.contains(['"', '\'']) => Err("the value has a quote inside it: quote the whole value"),
        _ if value.contains('#') => Err("a # touches the value: put a space before a comment, or quote the value"),
        _ if value.contains(char::is_whitespace) => Err("the value has a space: put it in quotes"),
        _ if value.starts_with('~') => Err("~ is not expanded here: write the whole path"),
        _ => Ok(value.to_owned()),
    }
}

fn value(raw: &str) -> Result<String, &'static str> {
    let value = match raw.trim_start().chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(raw.trim_start(), quote)?,
        _ => bare(raw)?,
    };
    if value.contains('\u{fffd}') { Err("the value is not valid UTF-8: save the file as UTF-8") } else { Ok(value) }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, Problem> {
    let mut entries = Vec::new();
    for (index, text) in decode(bytes)?.lines().enumerate() {
        let (line, text) = (index + 1, text.trim());
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let text = text.strip_prefix("export").filter(|rest| rest.starts_with(char::is_whitespace)).unwrap_or(text);
        let (key, raw) = text.split_once('=').ok_or(Problem(line, "expected KEY=value"))?;
        let key = key.trim();
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Problem(line, "the text before = is not a key: keys are letters, digits and _"));
        }
        match value(raw) {
            // The following lines could be the rest of this value, or settings.
            Err(UNCLOSED) => return Err(Problem(line, UNCLOSED)),
            value => entries.push(Entry { line, key: key.to_owned(), value }),
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: &[u8]) -> Vec<(String, String)> {
        parse(bytes).unwrap().into_iter().map(|entry| (entry.key, entry.value.unwrap())).collect()
    }

    #[test]
    fn apostrophes_in_trailing_comments_lose_no_key() {
        let file = "CLUSTER_NAME=          # which one\nAWS_PROFILE=           # the team's\nKUBE_CONTEXT=          # the machine's\nNAMESPACE=a  # it's\nAWS_REGION=b\n";
        let values: Vec<String> = pairs(file.as_bytes()).into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, ["", "", "", "a", "b"]);
    }

    #[test]
    fn ambiguous_values_are_refused() {
        for raw in
            ["$HOME", "\"${X:-d}\"", "`id`", "a b", "x# c", "#c", "“a”", "it's", "\"a\"b", "~/bh", "\"C:\\Users\""]
        {
            assert!(parse(format!("K={raw}").as_bytes()).unwrap()[0].value.is_err(), "{raw}");
        }
        assert_eq!(parse(b"A=1\nB='two\nC=3'"), Err(Problem(2, UNCLOSED)));
        assert_eq!(parse(b"\nNAMESPACE: a").unwrap_err().0, 2);
    }

    #[test]
    fn quotes_protect_what_is_inside() {
        let values: Vec<String> =
            pairs(b"A='$x # y\\'\nB=\"a \\\" \\$b\" # c\nC=C:\\bh").into_iter().map(|pair| pair.1).collect();
        assert_eq!(values, ["$x # y\\", "a \" $b", "C:\\bh"]);
    }

    #[test]
    fn any_spelling_of_a_file_reads_the_same() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
            let (mut text, mut expected) = (pick(&["", "\u{feff}"]).to_owned(), Vec::new());
            let newline = pick(&["\n", "\r\n", "\r"]);
            for _ in 0..6 {
                let (key, quote) = (pick(&["A", "B_2", "exported"]), pick(&["", "'", "\""]));
                let value =
                    if quote.is_empty() { pick(&["", "x", "a=b:c/é"]) } else { pick(&["", "a b", "a # b", "é="]) };
                text += &[
                    pick(&["", "  ", "export ", "\texport\t"]),
                    key,
                    pick(&["=", " = ", "=\u{a0}"]),
                    quote,
                    value,
                    quote,
                    pick(&["", " ", " # it's", "  # \"x", "\t#$y"]),
                    newline,
                    pick(&["", "# don't", "  "]),
                    newline,
                ]
                .concat();
                expected.push((key.to_owned(), value.to_owned()));
            }
            let bytes = match pick(&["8", "le", "be"]) {
                "le" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                "be" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                _ => text.clone().into_bytes(),
            };
            assert_eq!(pairs(&bytes), expected, "seed {seed}: {text:?}");
        }
    }

    #[test]
    fn noise_never_panics_and_never_drops_a_line() {
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let noise: String =
                (0..rng.usize(..12)).map(|_| rng.choice("a=#'\"\\$ é`".chars().collect::<Vec<_>>()).unwrap()).collect();
            if let Ok(entries) = parse(format!("A={noise}\nB=2").as_bytes()) {
                assert_eq!(entries[1], Entry { line: 2, key: "B".into(), value: Ok("2".into()) }, "{noise}");
            }
        }
    }
}
