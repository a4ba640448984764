//! Keeps the head and tail of a command's output in constant memory, counting characters as upstream does.

use crate::shared::text::Utf8Stream;

pub struct Output {
    budget: usize,
    head: String,
    tail: String,
    decoder: Utf8Stream,
    pub chars: usize,
}

fn marker(omitted: usize) -> String {
    format!("\n[... {omitted} characters omitted ...]\n")
}

impl Output {
    pub fn new(budget: usize) -> Self {
        Self { budget, head: String::new(), tail: String::new(), decoder: Utf8Stream::default(), chars: 0 }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let text = self.decoder.decode(chunk);
        self.append(&text);
    }

    pub fn finish(&mut self) {
        let text = self.decoder.finish();
        self.append(&text);
    }

    fn append(&mut self, text: &str) {
        if self.chars < self.budget {
            self.head.push_str(text);
        }
        self.chars += text.chars().count();
        self.tail.push_str(text);
        let enough = self.budget * char::MAX.len_utf8();
        if self.tail.len() > 2 * enough {
            self.tail.drain(..self.tail.floor_char_boundary(self.tail.len() - enough));
        }
    }

    /// Those of the head and of the tail, which may overlap.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.head.lines().chain(self.tail.lines())
    }

    /// At most `share` characters, with the middle replaced by a count.
    fn within(&self, share: usize) -> String {
        if self.chars <= share {
            return self.head.clone();
        }
        let kept = share.saturating_sub(marker(self.chars).len());
        let tail_start =
            self.tail.char_indices().rev().take(kept - kept / 2).last().map_or(self.tail.len(), |(at, _)| at);
        self.head.chars().take(kept / 2).collect::<String>()
            + marker(self.chars - kept).as_str()
            + &self.tail[tail_start..]
    }
}

/// Each stream's text and whether it was cut. Each gets half the budget, and what the other leaves.
pub fn share(stdout: &Output, stderr: &Output, budget: usize) -> [(String, bool); 2] {
    let for_stderr = stderr.chars.min(budget - stdout.chars.min(budget / 2));
    let for_stdout = stdout.chars.min(budget - for_stderr);
    [(stdout, for_stdout), (stderr, for_stderr)].map(|(output, share)| (output.within(share), output.chars > share))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(bytes: &[u8], chunk: usize, budget: usize) -> Output {
        let mut output = Output::new(budget);
        bytes.chunks(chunk).for_each(|chunk| output.push(chunk));
        output.finish();
        output
    }

    #[test]
    fn a_long_stream_keeps_its_ends_as_upstream_does() {
        let text = "a".repeat(500) + "z".repeat(500).as_str();
        let [(stdout, cut), (stderr, _)] = share(&collect(text.as_bytes(), 7, 128), &Output::new(128), 128);
        assert_eq!(stdout, format!("{}\n[... 907 characters omitted ...]\n{}", "a".repeat(46), "z".repeat(47)));
        assert!(cut && stderr.is_empty());
    }

    #[test]
    fn chunking_never_changes_the_text() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let pieces: [&[u8]; 6] = [b"a", "é".as_bytes(), "𝄞".as_bytes(), b"\xff", b"\xf0\x9d", b"\x80"];
            let bytes: Vec<u8> = (0..rng.usize(..60)).flat_map(|_| pieces[rng.usize(..6)].to_vec()).collect();
            assert_eq!(
                collect(&bytes, rng.usize(1..6), 200).within(200),
                String::from_utf8_lossy(&bytes),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn memory_does_not_grow_with_the_stream() {
        let output = collect(&vec![b'x'; 4 << 20], 4096, 128);
        assert_eq!(output.chars, 4 << 20);
        assert!(output.head.len() + output.tail.len() <= 3 * 4096);
    }
}
