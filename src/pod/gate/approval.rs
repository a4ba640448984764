//! Shows people the calls that wait for approval, and waits for their answers.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::shared::approval::{Answer, ApprovalList, ApprovalRequest};
use crate::shared::audit::AuditRecord;
use crate::shared::digest::sha256;

const REQUESTS_FOLDER: &str = "/tmp/bh-approvals";
const ANSWERS_FILE: &str = "/etc/bh/answers.json";
const WAITING: &str = "waiting";
const BODY: &str = "body";
const ANSWERED: &str = "answered";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// An approver's `bh` looks within this time whether its answer was taken.
const TRACE_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_SHOWN_BODY_BYTES: usize = 64 << 10;

/// What a call would send or write beside its input. The policy never sees this, and an approver does.
#[derive(Default)]
pub struct Content {
    pub head: String,
    pub body: Bytes,
}

#[derive(Clone)]
pub struct Approvals {
    /// Each waiting call has a file here, which its process keeps locked.
    pub requests: PathBuf,
    pub answers: PathBuf,
}

/// A request that people can see, until this is dropped.
pub struct Posted<'a> {
    approvals: &'a Approvals,
    digest: &'a str,
    _file: File,
}

impl Content {
    pub fn of_body(body: Bytes) -> Self {
        Self { head: String::new(), body }
    }

    /// What people are asked about the call of `record`.
    pub(super) fn request(&self, record: &AuditRecord, reason: &str, wait: Duration) -> ApprovalRequest {
        let Self { head, body } = self;
        let AuditRecord { call, session, tool, input, rule, .. } = record.clone();
        let request = ApprovalRequest {
            digest: String::new(),
            id: call,
            session,
            role: record.role(),
            tool,
            input,
            head: head.clone(),
            body: String::from_utf8_lossy(&body[..body.len().min(MAX_SHOWN_BODY_BYTES)]).into_owned(),
            body_bytes: body.len(),
            body_sha256: sha256(body),
            rule,
            reason: reason.to_owned(),
            expires: Timestamp::now() + wait,
        };
        ApprovalRequest { digest: request.digest_of_call(), ..request }
    }
}

impl Approvals {
    pub fn in_pod() -> Self {
        Self { requests: REQUESTS_FOLDER.into(), answers: ANSWERS_FILE.into() }
    }

    pub(super) fn post<'a>(&'a self, request: &'a ApprovalRequest, body: &[u8]) -> Result<Posted<'a>> {
        fs::create_dir_all(&self.requests)?;
        fs::write(self.path(&request.digest, BODY), body)?;
        // The file gets its name once it is whole and locked.
        let partial = self.path(&request.digest, "partial");
        let mut file = File::create(&partial)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(request)?)?;
        fs::rename(partial, self.path(&request.digest, WAITING))?;
        Ok(Posted { approvals: self, digest: &request.digest, _file: file })
    }

    /// The calls that wait, the one with the least time first.
    pub fn list(&self) -> Result<ApprovalList> {
        let mut list = ApprovalList::default();
        for path in self.files()? {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some(WAITING) => list.waiting.extend(read_if_held(&path)?),
                Some(ANSWERED) => list.answered.extend(path.file_stem().map(|digest| digest.display().to_string())),
                _ => {}
            }
        }
        list.waiting.sort_by_key(|request| request.expires);
        Ok(list)
    }

    pub fn body(&self, digest: &str) -> io::Result<Vec<u8>> {
        fs::read(self.path(digest, BODY))
    }

    /// Removes the traces of old answers, and the requests of processes that were killed.
    pub fn forget_old(&self) {
        for path in self.files().unwrap_or_default() {
            let modified = fs::metadata(&path).and_then(|metadata| metadata.modified());
            let is_old = modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age > TRACE_LIFETIME));
            if is_old
                && matches!(read_if_held(&path.with_extension(WAITING)), Ok(None))
                && let Err(error) = fs::remove_file(&path)
            {
                tracing::warn!(%error, "cannot remove {}", path.display());
            }
        }
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        match fs::read_dir(&self.requests) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|entry| Ok(entry?.path())).collect(),
        }
    }

    fn path(&self, digest: &str, extension: &str) -> PathBuf {
        self.requests.join(format!("{digest}.{extension}"))
    }
}

impl Posted<'_> {
    /// This is `None` if nobody has answered in time.
    pub async fn answer(self, wait: Duration) -> Option<Answer> {
        let polling = async {
            loop {
                if let Some(answer) = self.look_for_answer() {
                    return answer;
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        let answer = timeout(wait, polling).await.ok()?;
        if let Err(error) = File::create(self.approvals.path(self.digest, ANSWERED)) {
            tracing::warn!(%error, "gate: the approver is not told that the answer has arrived");
        }
        Some(answer)
    }

    /// The file is empty until the first answer. One that cannot be read approves nothing.
    fn look_for_answer(&self) -> Option<Answer> {
        let answers: Vec<Answer> = serde_json::from_slice(&fs::read(&self.approvals.answers).ok()?).ok()?;
        answers.into_iter().find(|answer| answer.digest == self.digest)
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        // A file that stays is no longer locked, so it is not listed, and goes with the old ones.
        for extension in [WAITING, BODY] {
            let _ = fs::remove_file(self.approvals.path(self.digest, extension));
        }
    }
}

fn read_if_held(path: &Path) -> Result<Option<ApprovalRequest>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => Ok(Some(serde_json::from_str(&io::read_to_string(file)?)?)),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
