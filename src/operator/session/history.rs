//! Keeps the stored copies of a session's conversation and audit lines in step with the brain's.
//!
//! The brain can be replaced at any time, and then has neither.

use anyhow::Result;
use bytes::Bytes;

use super::store::{AuditLogs, LockedSession};
use crate::operator::target::connection::Jobs;
use crate::shared::audit::ChainVerifier;
use crate::shared::ids::{ConversationId, SessionId};
use crate::shared::link::jobs::{FetchFile, ForgetConversation, HasFile, Presence, RestoreFile, SessionFile};
use crate::shared::text::causes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditHealth {
    Sound,
    /// The lines are damaged, or the brain's do not continue the stored ones.
    InDoubt,
}

/// Where a conversation was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConversationSource {
    Brain,
    Store,
    Nowhere,
}

/// How much of a conversation the brain has deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forgotten {
    All,
    /// Large tool results are kept apart from the transcript, and may remain.
    OnlyTranscript,
}

/// Gives the brain the stored lines if it has none, and stores those of the brain's that are new.
pub async fn sync_audit_log(jobs: &Jobs, logs: &dyn AuditLogs, session: &SessionId) -> Result<AuditHealth> {
    let in_brain = fetch(jobs, SessionFile::Journal).await?;
    let stored = logs.read(session)?;
    let Some(in_brain) = in_brain else {
        if !stored.is_empty() {
            restore(jobs, SessionFile::Journal, &stored).await?;
        }
        return Ok(check_chain(&stored));
    };
    // The stored copy is evidence against the brain, so it is only ever extended.
    if !in_brain.starts_with(&stored) {
        return Ok(AuditHealth::InDoubt);
    }
    // Lines that were written after a `drive` was killed never reached the store.
    if in_brain.len() > stored.len() {
        logs.replace(session, &in_brain)?;
    }
    Ok(check_chain(&in_brain))
}

/// Gives the brain the stored copy of a conversation, unless it still has its own.
pub async fn restore_conversation(
    jobs: &Jobs,
    stored: &dyn LockedSession,
    conversation: &ConversationId,
) -> Result<ConversationSource> {
    let file = SessionFile::Conversation(conversation.clone());
    if jobs.call(HasFile(file.clone())).await? == Presence::Present {
        return Ok(ConversationSource::Brain);
    }
    let Some(copy) = stored.conversation()? else { return Ok(ConversationSource::Nowhere) };
    restore(jobs, file, &copy).await?;
    Ok(ConversationSource::Store)
}

/// Says whether the brain has a conversation, and copies it if the session is a stored one.
pub async fn save_conversation(
    jobs: &Jobs,
    stored: Option<&dyn LockedSession>,
    conversation: &ConversationId,
) -> Result<Presence> {
    let file = SessionFile::Conversation(conversation.clone());
    let Some(stored) = stored else { return jobs.call(HasFile(file)).await };
    let Some(content) = fetch(jobs, file).await? else { return Ok(Presence::Absent) };
    stored.save_conversation(&content)?;
    Ok(Presence::Present)
}

/// Has the brain delete all that it has of a conversation. If it cannot, it is still made to empty the transcript.
pub async fn forget_conversation(jobs: &Jobs, conversation: &ConversationId) -> Result<Forgotten> {
    let Err(error) = jobs.call(ForgetConversation(conversation.clone())).await else { return Ok(Forgotten::All) };
    tracing::info!(error = causes(error.as_ref()), "session: the brain may be an older one");
    restore(jobs, SessionFile::Conversation(conversation.clone()), &[]).await?;
    Ok(Forgotten::OnlyTranscript)
}

fn check_chain(lines: &[u8]) -> AuditHealth {
    let mut chains = ChainVerifier::default();
    for line in String::from_utf8_lossy(lines).lines() {
        chains.read(line);
    }
    if chains.faults.is_empty() { AuditHealth::Sound } else { AuditHealth::InDoubt }
}

async fn fetch(jobs: &Jobs, file: SessionFile) -> Result<Option<Vec<u8>>> {
    let mut content = Vec::new();
    let collect = async |_, bytes: Bytes| {
        content.extend_from_slice(&bytes);
        Ok(())
    };
    match jobs.exchange(FetchFile(file), tokio::io::empty(), collect).await? {
        Presence::Present => Ok(Some(content)),
        Presence::Absent => Ok(None),
    }
}

async fn restore(jobs: &Jobs, file: SessionFile, content: &[u8]) -> Result<()> {
    jobs.exchange(RestoreFile(file), content, async |_, _| Ok(())).await
}
