//! Keeps the head and tail of a command's output in constant memory, counting characters as upstream does.

use crate::shared::text::Utf8Stream;

pub struct CapturedOutput {
    pub stdout: CapturedStream,
    pub stderr: CapturedStream,
}

pub struct CapturedStream {
    /// How many characters each of `head` and `tail` must be able to give.
    max_chars: usize,
    head: String,
    tail: String,
    decoder: Utf8Stream,
    total_chars: usize,
}

pub struct Excerpts {
    pub stdout: Excerpt,
    pub stderr: Excerpt,
}

/// A stream's text, with a count in place of its middle if it is too long.
pub struct Excerpt {
    pub text: String,
    pub truncated: bool,
}

impl CapturedOutput {
    pub fn new(max_chars: usize) -> Self {
        Self { stdout: CapturedStream::new(max_chars), stderr: CapturedStream::new(max_chars) }
    }

    pub(super) fn finish(&mut self) {
        self.stdout.finish();
        self.stderr.finish();
    }

    /// Both streams in `budget` characters. Each gets half of that, and what the other leaves.
    pub fn excerpts(&self, budget: usize) -> Excerpts {
        let reserved_for_stdout = self.stdout.total_chars.min(budget / 2);
        let stderr_share = self.stderr.total_chars.min(budget - reserved_for_stdout);
        let stdout_share = budget - stderr_share;
        Excerpts { stdout: self.stdout.excerpt(stdout_share), stderr: self.stderr.excerpt(stderr_share) }
    }
}

impl CapturedStream {
    fn new(max_chars: usize) -> Self {
        Self { max_chars, head: String::new(), tail: String::new(), decoder: Utf8Stream::default(), total_chars: 0 }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let text = self.decoder.decode(chunk);
        self.append(&text);
    }

    pub fn total_chars(&self) -> usize {
        self.total_chars
    }

    /// The lines that were retained. A line that is in both the head and the tail comes twice.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.head.lines().chain(self.tail.lines())
    }

    fn finish(&mut self) {
        let text = self.decoder.finish();
        self.append(&text);
    }

    fn append(&mut self, text: &str) {
        if self.total_chars < self.max_chars {
            self.head.push_str(text);
        }
        self.total_chars += text.chars().count();
        self.tail.push_str(text);
        // The tail grows to twice what is needed, so that it is not shifted for every chunk.
        let needed_bytes = self.max_chars * char::MAX.len_utf8();
        if self.tail.len() > 2 * needed_bytes {
            let excess = self.tail.floor_char_boundary(self.tail.len() - needed_bytes);
            self.tail.drain(..excess);
        }
    }

    fn excerpt(&self, share: usize) -> Excerpt {
        if self.total_chars <= share {
            return Excerpt { text: self.head.clone(), truncated: false };
        }
        // The room for the marker is that of its longest possible count.
        let kept = share.saturating_sub(omission_marker(self.total_chars).len());
        let head: String = self.head.chars().take(kept / 2).collect();
        let marker = omission_marker(self.total_chars - kept);
        let tail = last_chars(&self.tail, kept.div_ceil(2));
        Excerpt { text: format!("{head}{marker}{tail}"), truncated: true }
    }
}

fn omission_marker(omitted: usize) -> String {
    format!("\n[... {omitted} characters omitted ...]\n")
}

fn last_chars(text: &str, count: usize) -> &str {
    match text.char_indices().rev().take(count).last() {
        Some((start, _)) => &text[start..],
        None => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture(stdout: &[u8], chunk_size: usize, max_chars: usize) -> CapturedOutput {
        let mut output = CapturedOutput::new(max_chars);
        for chunk in stdout.chunks(chunk_size) {
            output.stdout.push(chunk);
        }
        output.finish();
        output
    }

    #[test]
    fn a_long_stream_keeps_its_ends_as_upstream_does() {
        let text = format!("{}{}", "a".repeat(500), "z".repeat(500));
        let Excerpts { stdout, stderr } = capture(text.as_bytes(), 7, 128).excerpts(128);
        assert_eq!(stdout.text, format!("{}\n[... 907 characters omitted ...]\n{}", "a".repeat(46), "z".repeat(47)));
        assert!(stdout.truncated);
        assert_eq!(stderr.text, "");
    }

    #[test]
    fn a_short_stream_stays_whole_and_leaves_the_rest_to_the_other() {
        let mut output = capture(&[b'x'; 5000], 100, 1000);
        output.stderr.push(b"short\n");
        let Excerpts { stdout, stderr } = output.excerpts(1000);
        assert_eq!(stderr.text, "short\n");
        assert!(!stderr.truncated);
        assert_eq!(stdout.text.len(), 1000 - "short\n".len());
    }

    #[test]
    fn chunking_never_changes_the_text() {
        let pieces: [&[u8]; 7] =
            [b"a", "é".as_bytes(), "𝄞".as_bytes(), "\u{feff}".as_bytes(), b"\xff", b"\xf0\x9d", b"\x80"];
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let bytes: Vec<u8> =
                (0..rng.usize(..60)).flat_map(|_| pieces[rng.usize(..pieces.len())].to_vec()).collect();
            let output = capture(&bytes, rng.usize(1..6), 200);
            assert_eq!(output.excerpts(200).stdout.text, String::from_utf8_lossy(&bytes), "seed {seed}");
        }
    }

    #[test]
    fn memory_does_not_grow_with_the_stream() {
        let stdout = capture(&vec![b'x'; 4 << 20], 4096, 128).stdout;
        assert_eq!(stdout.total_chars, 4 << 20);
        assert!(stdout.head.len() + stdout.tail.len() <= 3 * 4096);
    }
}
