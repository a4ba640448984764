//! Reads the commands at the start of a git push, and lets it pass only if each is for an allowed branch.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use gix_packetline::PacketLineRef;
use gix_packetline::decode::{Stream, streaming};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use itertools::Itertools;
use tokio::time::timeout;

use super::refusal::{BRANCH_PREFIX, Refusal};
use crate::pod::egress::Body;
use crate::shared::config::EgressOrigin;

const MAX_COMMANDS_BYTES: usize = 64 << 10;
const COMMANDS_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the whole body, of which nothing has been sent yet.
pub async fn checked(origin: &EgressOrigin, mut body: Incoming) -> Result<Body, Refusal> {
    let mut start = Vec::new();
    let reading = timeout(COMMANDS_TIMEOUT, read_references(&mut body, &mut start)).await;
    let references = reading.map_err(|_| Refusal::UnclearPush("its commands did not arrive"))??;
    if let Some(reference) = references.into_iter().find(|reference| !is_allowed(reference, &origin.branches)) {
        let allowed = origin.branches.join(", ");
        return Err(Refusal::Branch { origin: origin.destination.origin(), allowed, reference });
    }
    let whole = stream::iter([Ok(Bytes::from(start))]).chain(body.into_data_stream());
    Ok(StreamBody::new(whole.map_ok(Frame::data).err_into()).boxed_unsync())
}

/// Appends what it reads to `start`.
async fn read_references(body: &mut Incoming, start: &mut Vec<u8>) -> Result<Vec<String>, Refusal> {
    let mut commands = Commands::default();
    while !commands.read(start).map_err(Refusal::UnclearPush)? {
        if start.len() > MAX_COMMANDS_BYTES {
            return Err(Refusal::UnclearPush("its commands are too long"));
        }
        let Some(Ok(frame)) = body.frame().await else { return Err(Refusal::UnclearPush("it ends early")) };
        start.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Ok(commands.references)
}

#[derive(Default)]
struct Commands {
    /// The references that the push would create, move or delete.
    references: Vec<String>,
    bytes_read: usize,
}

impl Commands {
    /// Reads on in `body`, which has grown since the last call. Returns whether the commands have ended.
    fn read(&mut self, body: &[u8]) -> Result<bool, &'static str> {
        loop {
            match streaming(&body[self.bytes_read..]) {
                Ok(Stream::Incomplete { .. }) => return Ok(false),
                Ok(Stream::Complete { line: PacketLineRef::Flush, .. }) => return Ok(true),
                Ok(Stream::Complete { line: PacketLineRef::Data(line), bytes_consumed }) => {
                    self.references.extend(reference_in(line)?);
                    self.bytes_read += bytes_consumed;
                }
                _ => return Err("it is not in git's protocol"),
            }
        }
    }
}

/// A command is `OLD NEW REFERENCE`, with any capabilities after a NUL. A shallow clone names its boundary first.
fn reference_in(line: &[u8]) -> Result<Option<String>, &'static str> {
    let line = str::from_utf8(line).map_err(|_| "a command is not text")?;
    let line = line.strip_suffix('\n').unwrap_or(line);
    let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
    // Some hosts take an option to merge the branch into another.
    if capabilities.contains("push-options") {
        return Err("it has options");
    }
    let is_id = |word: &str| matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    match command.split(' ').collect_vec().as_slice() {
        ["shallow", id] if is_id(id) => Ok(None),
        [old, new, reference] if is_id(old) && is_id(new) => Ok(Some(reference.to_string())),
        _ => Err("it is signed, or has a command that is not known"),
    }
}

fn is_allowed(reference: &str, patterns: &[String]) -> bool {
    let Some(branch) = reference.strip_prefix(BRANCH_PREFIX) else { return false };
    // Git refuses such a name, but another server might resolve it to some other branch.
    let is_odd =
        branch.contains("..") || branch.contains(|character: char| character.is_control() || character == '\\');
    let matches = |pattern: &String| match pattern.split_once('*') {
        Some((prefix, suffix)) => branch.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix)),
        None => branch == pattern,
    };
    !is_odd && patterns.iter().any(matches)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const ID: &str = "0123456789012345678901234567890123456789";

    fn packet(line: &str) -> String {
        format!("{:04x}{line}", line.len() + 4)
    }

    /// The body of a push that changes these references.
    pub fn push_of(references: &[&str]) -> String {
        let command = |reference| packet(&format!("{ID} {ID} {reference}\0 report-status"));
        format!("{}0000PACK", references.iter().map(command).join(""))
    }

    fn references(body: &str) -> Result<Option<Vec<String>>, &'static str> {
        let mut commands = Commands::default();
        Ok(commands.read(body.as_bytes())?.then_some(commands.references))
    }

    #[test]
    fn every_command_is_read_however_the_body_is_cut() {
        let body = packet(&format!("shallow {ID}\n")) + push_of(&["refs/heads/a", "refs/tags/b"]).as_str();
        for size in 1..body.len() {
            let mut commands = Commands::default();
            let mut ends = (size..body.len()).step_by(size).chain([body.len()]);
            assert!(ends.any(|end| commands.read(&body.as_bytes()[..end]).unwrap()));
            assert_eq!(commands.references, ["refs/heads/a", "refs/tags/b"]);
        }
        // Git tries its login with this before a large push.
        assert_eq!(references("0000"), Ok(Some(Vec::new())));
    }

    #[test]
    fn a_push_that_could_do_more_than_its_commands_say_is_refused() {
        let command = format!("{ID} {ID} refs/heads/a");
        for body in [
            packet("push-cert\0"),
            packet(&format!("{command}\0 push-options")),
            packet(&format!("{command} refs/heads/main")),
            packet(&command) + "0001",
            "PACK".to_owned(),
        ] {
            assert!(references(&body).is_err(), "{body:?}");
        }
    }

    #[test]
    fn a_pattern_covers_only_plain_branches() {
        let patterns = ["agent/*".to_owned(), "fix".to_owned(), "a*a".to_owned()];
        for branch in ["agent/a/b", "fix", "aa"] {
            assert!(is_allowed(&format!("refs/heads/{branch}"), &patterns), "{branch}");
        }
        for branch in ["main", "agent", "fixes", "a", "agent/../main", "agent/a\nb"] {
            assert!(!is_allowed(&format!("refs/heads/{branch}"), &patterns), "{branch}");
        }
        assert!(!is_allowed("refs/tags/fix", &patterns));
    }

    #[test]
    fn no_damage_to_a_push_hides_a_command_that_git_would_read() {
        let honest = push_of(&["refs/heads/agent/a", "refs/heads/main"]).into_bytes();
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..5000 {
            let mut body = honest.clone();
            for _ in 0..random.usize(1..3) {
                let place = random.usize(..body.len());
                body[place] = random.choice(*b"0123456789abcdef \n\0\xff").unwrap();
            }
            let mut commands = Commands::default();
            if commands.read(&body) == Ok(true) {
                // What a server reads as commands is the packets up to the first of length zero.
                let mut packets = 0;
                let mut rest = body.as_slice();
                while let length @ 1.. = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap() {
                    packets += 1;
                    rest = &rest[length..];
                }
                assert_eq!(commands.references.len(), packets, "{body:?}");
            }
        }
    }
}
