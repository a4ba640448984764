//! Removes the transcripts of old conversations, which would otherwise fill the node's disk.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use crate::pod::agents::Agent;
use crate::shared::ids::ConversationId;

const MIN_RETENTION: Duration = Duration::from_secs(24 * 3600);

pub struct Transcripts {
    agent: Arc<dyn Agent>,
    retention: Duration,
    held: Mutex<Vec<Weak<ConversationId>>>,
}

/// A transcript stays, however old it is, for as long as this lives.
pub struct Hold {
    _conversation: Arc<ConversationId>,
}

impl Transcripts {
    /// A transcript outlives every sandbox of its conversation, since a turn that was cut off has no other copy.
    pub fn new(agent: Arc<dyn Agent>, sandbox_lifetime: Duration) -> Self {
        Self { agent, retention: sandbox_lifetime.max(MIN_RETENTION), held: Mutex::default() }
    }

    pub fn hold(&self, conversation: &ConversationId) -> Hold {
        let conversation = Arc::new(conversation.clone());
        self.held().push(Arc::downgrade(&conversation));
        Hold { _conversation: conversation }
    }

    /// Removes all that the agent keeps of one conversation.
    pub fn remove(&self, conversation: &ConversationId) -> io::Result<()> {
        let transcript = self.agent.conversation_file(conversation);
        // Large tool results are kept in a folder beside the transcript.
        for removed in [fs::remove_dir_all(transcript.with_extension("")), fs::remove_file(&transcript)] {
            match removed {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        Ok(())
    }

    pub fn remove_old(&self) {
        // The lock is kept to the end, so that no session takes up a transcript that is about to go.
        let mut held = self.held();
        held.retain(|conversation| conversation.strong_count() > 0);
        let in_use: Vec<Arc<ConversationId>> = held.iter().filter_map(Weak::upgrade).collect();
        for folder in self.agent.transcript_folders() {
            // A folder does not exist until the first turn.
            let Ok(entries) = fs::read_dir(folder) else { continue };
            for path in entries.flatten().map(|entry| entry.path()) {
                // All that the agent keeps of a conversation is named after it.
                let is_in_use =
                    in_use.iter().any(|conversation| path.file_stem() == Some(conversation.as_str().as_ref()));
                if !is_in_use && let Err(error) = self.remove_if_old(&path) {
                    tracing::warn!(%error, "cannot remove {}", path.display());
                }
            }
        }
    }

    fn remove_if_old(&self, path: &Path) -> io::Result<()> {
        let metadata = fs::symlink_metadata(path)?;
        let age = metadata.modified()?.elapsed().unwrap_or_default();
        if age <= self.retention {
            return Ok(());
        }
        if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn held(&self) -> MutexGuard<'_, Vec<Weak<ConversationId>>> {
        self.held.lock().expect("nothing panics while it holds the list")
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::path::PathBuf;
    use std::time::SystemTime;

    use super::*;
    use crate::pod::agents::ClaudeCode;

    const HOUR: Duration = Duration::from_secs(3600);

    fn write_transcript(agent: &dyn Agent, conversation: &str, age_hours: u32) -> PathBuf {
        let path = agent.conversation_file(&conversation.parse().unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::create(&path).unwrap().set_modified(SystemTime::now() - HOUR * age_hours).unwrap();
        path
    }

    #[test]
    fn an_old_transcript_goes_once_no_session_holds_it() {
        let home = tempfile::tempdir().unwrap();
        let agent = Arc::new(ClaudeCode::new("claude", home.path(), "/workspace"));
        let recent = write_transcript(&*agent, "recent", 23);
        let old = write_transcript(&*agent, "old", 25);
        let in_use = write_transcript(&*agent, "chat", 1000);
        let transcripts = Transcripts::new(agent, HOUR);

        let hold = transcripts.hold(&"chat".parse().unwrap());
        transcripts.remove_old();
        assert_eq!([recent.exists(), old.exists(), in_use.exists()], [true, false, true]);

        drop(hold);
        transcripts.remove_old();
        assert_eq!([recent.exists(), in_use.exists()], [true, false]);
    }

    #[test]
    fn a_conversation_is_removed_whole_and_alone() {
        let home = tempfile::tempdir().unwrap();
        let agent = Arc::new(ClaudeCode::new("claude", home.path(), "/workspace"));
        let deleted = write_transcript(&*agent, "deleted", 0);
        let other = write_transcript(&*agent, "other", 0);
        let tool_results = deleted.with_extension("").join("tool-results");
        fs::create_dir_all(&tool_results).unwrap();
        let transcripts = Transcripts::new(agent, HOUR);

        transcripts.remove(&"deleted".parse().unwrap()).unwrap();
        assert_eq!([deleted.exists(), tool_results.exists(), other.exists()], [false, false, true]);
        transcripts.remove(&"never-started".parse().unwrap()).unwrap();
    }

    #[test]
    fn a_transcript_lasts_as_long_as_its_sandbox_can() {
        let home = tempfile::tempdir().unwrap();
        let agent = Arc::new(ClaudeCode::new("claude", home.path(), "/workspace"));
        let transcript = write_transcript(&*agent, "talk", 47);
        Transcripts::new(agent, 48 * HOUR).remove_old();
        assert!(transcript.exists());
    }
}
