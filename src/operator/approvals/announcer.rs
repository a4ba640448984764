//! Follows a session's audit lines, and brings each call that waits for approval before a person.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use secrecy::SecretString;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::describe::describe;
use super::desk::{Desk, Verdict};
use super::webhook;
use crate::operator::audit::subject;
use crate::operator::session::SessionServices;
use crate::operator::target::Target;
use crate::operator::ui::{Event, Failure, Printer};
use crate::shared::audit::{AuditRecord, Decision, RecordKind};
use crate::shared::text::one_line;

pub struct Announcer {
    desk: Desk,
    namespace: String,
    webhook: Option<SecretString>,
    /// One question at a time has the terminal. Without this, nobody is asked here.
    terminal: Option<Arc<tokio::sync::Mutex<()>>>,
    printer: Printer,
    /// To drop a call's guard is to take back the question about it.
    waiting: Mutex<HashMap<String, DropGuard>>,
}

impl Announcer {
    pub fn new(target: &Target, printer: &Printer) -> Result<Self> {
        Ok(Self {
            desk: Desk::of(target)?,
            namespace: target.namespace().to_owned(),
            webhook: target.settings.approval_webhook.clone(),
            terminal: None,
            printer: printer.clone(),
            waiting: Mutex::default(),
        })
    }

    /// Also asks the user, if there is a terminal to ask on.
    pub fn asking(self) -> Self {
        let can_ask = self.printer.can_ask() && !self.printer.is_json();
        Self { terminal: can_ask.then(Arc::default), ..self }
    }

    /// From here on, this hears of each of the session's calls.
    pub fn follow(self, services: &mut SessionServices) {
        services.watch_audit(move |line| {
            self.observe(&line.record);
            Ok(())
        });
    }

    fn observe(&self, record: &AuditRecord) {
        if record.event != RecordKind::Decision {
            return;
        }
        let mut waiting = self.waiting.lock().expect("nothing panics while it announces a call");
        if record.decision == Decision::Wait {
            waiting.insert(record.call.clone(), self.announce(record));
        } else if waiting.remove(&record.call).is_some() {
            self.printer.note(ending(record));
        }
    }

    fn announce(&self, record: &AuditRecord) -> DropGuard {
        let AuditRecord { call: id, tool, rule, .. } = record;
        let call = one_line(format!("{tool} {}", subject(record)).trim_end());
        let message =
            format!("{call} waits for approval (rule {rule})\nnext: bh approvals list, then bh approvals allow {id}");
        self.printer.event(Event::Approval { id }, message);

        if let Some(url) = self.webhook.clone() {
            let namespace = self.namespace.clone();
            let record = record.clone();
            self.in_background(async move { webhook::announce(&url, &namespace, &record).await });
        }
        let has_ended = CancellationToken::new();
        if let Some(terminal) = self.terminal.clone() {
            let question = Question { id: id.clone(), desk: self.desk.clone(), printer: self.printer.clone() };
            let has_ended = has_ended.clone();
            self.in_background(async move {
                let asking = async { question.ask(terminal.lock().await).await };
                has_ended.run_until_cancelled(asking).await.unwrap_or(Ok(()))
            });
        }
        has_ended.drop_guard()
    }

    /// The call goes on waiting whatever fails here, so a failure is only a warning.
    fn in_background(&self, work: impl Future<Output = Result<()>> + Send + 'static) {
        let printer = self.printer.clone();
        tokio::spawn(async move {
            if let Err(error) = work.await {
                printer.warn(Failure::of(&error).message);
            }
        });
    }
}

struct Question {
    id: String,
    desk: Desk,
    printer: Printer,
}

impl Question {
    async fn ask(&self, _terminal: tokio::sync::MutexGuard<'_, ()>) -> Result<()> {
        let waiting = self.desk.waiting().await?;
        let Some(request) = waiting.iter().find(|request| request.id == self.id) else { return Ok(()) };
        self.printer.note(describe(request, Timestamp::now()));
        let is_allowed = self.printer.confirm_meanwhile(&format!("Allow call {}?", self.id)).await?;
        self.desk.answer(request, if is_allowed { Verdict::Allowed } else { Verdict::Denied }).await.map(drop)
    }
}

fn ending(record: &AuditRecord) -> String {
    let id = &record.call;
    match record.approval.as_ref().and_then(|approval| approval.approver.as_ref()) {
        Some(approver) if record.decision == Decision::Allow => format!("{approver} has allowed call {id}"),
        Some(approver) if record.error.is_some() => format!("{approver} has denied call {id}"),
        Some(approver) => format!("{approver} has allowed call {id}, but the rule {} now denies it", record.rule),
        None => format!("call {id} no longer waits, and did not run"),
    }
}
