//! Follows a session's audit lines, and brings each call that waits for approval before a person.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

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
use crate::operator::ui::{Event, Printer, terminal};
use crate::shared::audit::{Approval, AuditRecord, Decision, RecordKind};
use crate::shared::text::one_line;

#[derive(Clone)]
pub struct Announcer {
    desk: Desk,
    namespace: String,
    webhook: Option<SecretString>,
    /// One question at a time has the terminal. Without this, nobody is asked here.
    terminal: Option<Arc<tokio::sync::Mutex<()>>>,
    printer: Printer,
    /// To drop a call's guard is to take back the question about it.
    waiting: Arc<Mutex<HashMap<String, DropGuard>>>,
}

impl Announcer {
    pub fn new(target: &Target, printer: &Printer) -> Result<Self> {
        Ok(Self {
            desk: Desk::of(target)?,
            namespace: target.namespace().to_owned(),
            webhook: target.settings.approval_webhook.clone(),
            terminal: None,
            printer: printer.clone(),
            waiting: Arc::default(),
        })
    }

    /// Also asks the user, if there is a terminal to ask on.
    pub fn asking(self) -> Self {
        let can_ask = self.printer.can_ask() && !self.printer.is_json();
        Self { terminal: can_ask.then(Arc::default), ..self }
    }

    /// From here on, this hears of each of the session's calls.
    pub fn follow(&self, services: &mut SessionServices) {
        let announcer = self.clone();
        services.watch_audit(move |line| {
            announcer.observe(&line.record);
            Ok(())
        });
    }

    /// A call that was killed with its turn leaves no line to say that it no longer waits.
    pub fn withdraw_questions(&self) {
        self.waiting().clear();
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<String, DropGuard>> {
        self.waiting.lock().expect("nothing panics while it announces a call")
    }

    fn observe(&self, record: &AuditRecord) {
        if record.event != RecordKind::Decision {
            return;
        }
        let mut waiting = self.waiting();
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
        if let Some(terminal) = self.terminal.clone()
            && terminal::is_in_foreground()
        {
            let question = Question { id: id.clone(), call, desk: self.desk.clone(), printer: self.printer.clone() };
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
                printer.warn_of(&error);
            }
        });
    }
}

struct Question {
    id: String,
    /// The question repeats this, since a long body may have pushed it off the screen.
    call: String,
    desk: Desk,
    printer: Printer,
}

impl Question {
    async fn ask(&self, _terminal: tokio::sync::MutexGuard<'_, ()>) -> Result<()> {
        let waiting = self.desk.waiting().await?;
        let Some(request) = waiting.iter().find(|request| request.id == self.id) else { return Ok(()) };
        self.printer.note(describe(request, Timestamp::now()));
        let is_allowed = self.printer.confirm_meanwhile(&format!("Allow {}?", self.call)).await?;
        self.desk.answer(request, if is_allowed { Verdict::Allowed } else { Verdict::Denied }).await.map(drop)
    }
}

fn ending(record: &AuditRecord) -> String {
    let fate = if record.decision == Decision::Allow { "runs" } else { "does not run" };
    match record.approval.as_ref().and_then(Approval::answer) {
        Some(answer) => format!("call {} was {answer}, and {fate}", record.call),
        None => format!("call {} has had no answer, and {fate}", record.call),
    }
}
