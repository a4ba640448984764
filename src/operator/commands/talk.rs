//! Takes a session through one turn or a chat to its end, and keeps the run's record, for `bh drive` and for a Job.

use std::future::pending;

use anyhow::{Result, bail};
use futures::FutureExt;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::conclusion::Conclusion;
use super::prompt;
use super::session_output::{SessionOutput, close_unused};
use crate::operator::approvals::Announcer;
use crate::operator::changes::{Review, review_changes};
use crate::operator::runs::{Recorder, RunId, StoredHistory};
use crate::operator::session::{ActiveSession, SessionEnd, SessionOptions, SessionServices, TakenOver, TurnLimits};
use crate::operator::turn::{AnswerSchema, Ending, TurnReport};
use crate::operator::ui::{Failure, LineEditor, Printer};
use crate::shared::signals::{Interrupted, Signals};

pub enum Mode {
    OneTurn { prompt: String },
    Chat,
}

/// What holds for each turn of a run.
pub struct Terms {
    pub limits: TurnLimits,
    pub instructions: Vec<String>,
    pub schema: Option<AnswerSchema>,
}

pub struct Talk<'a> {
    pub mode: Mode,
    pub terms: Terms,
    /// Without this, the agent claims its own sandboxes.
    pub needs_own_sandbox: bool,
    pub history: Option<StoredHistory>,
    /// Only a Job has this. It stops the work as Ctrl-C does.
    pub cancel: Option<&'a CancellationToken>,
    pub announcer: Announcer,
    pub recorder: &'a Recorder,
    pub printer: &'a Printer,
}

/// The result of one turn with `--output json`.
#[derive(Serialize)]
struct DriveOutput<'a> {
    #[serde(flatten)]
    report: &'a TurnReport,
    #[serde(flatten)]
    session: SessionOutput<'a>,
    run: RunId,
}

/// Abandons `work` at a signal, or once `cancel` is cancelled.
pub async fn stoppable<T>(
    signals: &mut Signals,
    cancel: Option<&CancellationToken>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(cancel) = cancel else { return signals.interrupt(work).await };
    signals.interrupt(async { cancel.run_until_cancelled(work).await.ok_or(Interrupted)? }).await
}

impl Talk<'_> {
    /// The conclusion is yet to be put on record.
    pub async fn run(
        &self,
        options: SessionOptions<'_>,
        services: SessionServices<'_>,
        signals: &mut Signals,
    ) -> Conclusion {
        match self.begin(options, services, signals).await {
            Ok(session) => Box::pin(self.talk(session, signals)).await,
            Err(error) => {
                self.recorder.update(|record| record.cost_usd = Some(0.0));
                Conclusion::of_error(error, Ending::Failed)
            }
        }
    }

    async fn begin<'s>(
        &self,
        options: SessionOptions<'_>,
        mut services: SessionServices<'s>,
        signals: &mut Signals,
    ) -> Result<ActiveSession<'s>> {
        self.announcer.follow(&mut services);
        let recorder = self.recorder.clone();
        let history = self.history.clone();
        services.watch_audit(move |line| {
            recorder.note_decision(&line.record);
            history.as_ref().map_or(Ok(()), |history| history.keep(line))
        });
        let options = SessionOptions { history: self.history.as_ref().map(|history| history.name.clone()), ..options };
        let mut session = stoppable(signals, self.cancel, ActiveSession::open(options, services)).await?;
        self.recorder.update(|record| {
            let state = session.state();
            record.session = Some(state.id.clone());
            record.role = state.role;
            record.agent = state.agent;
            record.history = state.history.clone();
        });
        if let Err(error) = stoppable(signals, self.cancel, Box::pin(self.prepare(&mut session))).await {
            close_unused(session, signals, self.printer).await;
            return Err(error);
        }
        Ok(session)
    }

    fn is_in_a_job(&self) -> bool {
        self.cancel.is_some()
    }

    async fn prepare(&self, session: &mut ActiveSession<'_>) -> Result<()> {
        session.require_agent(self.terms.limits)?;
        if let Some(history) = &self.history {
            session.join_shared_history(history.recent_lines()?.as_slice()).await?;
        }
        if self.needs_own_sandbox {
            session.prepare().await?;
            session.restore_history().await?;
        }
        Ok(())
    }

    async fn talk(&self, mut session: ActiveSession<'_>, signals: &mut Signals) -> Conclusion {
        if session.is_named() && session.state().is_folder_elsewhere {
            self.printer
                .note("the session's folder is on another machine, so no edit of yours is sent without --workspace");
        }
        if session.agent_forgets() && (session.is_named() || matches!(self.mode, Mode::Chat)) {
            self.printer
                .note("this agent keeps no conversation: each turn has the sandbox's files, and only its own prompt");
        }
        let talked = match &self.mode {
            Mode::OneTurn { prompt } => self.turn(&mut session, prompt.clone(), signals).await.map(Some),
            Mode::Chat => self.chat(&mut session, signals).await.map(|()| None),
        };
        // A pod is told to stop two minutes before it is killed, and that time is for the collection.
        if self.is_in_a_job() {
            signals.ignore();
        }
        let output = SessionOutput::of(&session);
        let end = session.collect_and_close(signals).await;
        self.finish(talked, end, output, signals).await
    }

    async fn turn(&self, session: &mut ActiveSession<'_>, prompt: String, signals: &mut Signals) -> Result<TurnReport> {
        let Terms { limits, instructions, schema } = &self.terms;
        signals.interrupt(session.send_local_edits().map(Ok)).await?;
        let interrupted = stoppable(signals, self.cancel, pending::<Result<()>>()).map(drop);
        let report = session.turn(prompt, instructions, *limits, interrupted).await;
        self.announcer.withdraw_questions();
        self.recorder.note_unanswered_calls();
        let mut report = report?;
        if let Some(schema) = schema {
            report.require(schema);
        }
        self.recorder.update(|record| record.add_turn(&report));
        if !self.printer.is_json() {
            print_answer(&report, self.printer);
        }
        self.printer.note(report.summary());
        Ok(report)
    }

    /// Ctrl-C stops a turn. At the prompt, it ends the chat.
    async fn chat(&self, session: &mut ActiveSession<'_>, signals: &mut Signals) -> Result<()> {
        let printer = self.printer;
        let editor = LineEditor::new()?;
        printer.note("Type a message. Ctrl-C stops a turn, and Ctrl-D ends the chat.\n");
        while let Some(message) = signals.interrupt(editor.read()).await? {
            if session.is_taken_over() {
                bail!(TakenOver);
            }
            if message.is_empty() {
                continue;
            }
            if let Err(failure) = prompt::check(&message) {
                printer.warn(failure);
                continue;
            }
            signals.interrupt(session.recheck_sandbox()).await?;
            match self.turn(session, message, signals).await?.outcome {
                Ok(_) => {}
                Err(failure) if signals.must_exit() || session.is_taken_over() => bail!(failure),
                Err(failure) => printer.failure(&failure),
            }
            // Further answers would be lost.
            if printer.stdout().failure().is_some() {
                break;
            }
            signals.forget_ctrl_c();
            signals.interrupt(session.pause().map(Ok)).await?;
            printer.note("");
        }
        Ok(())
    }

    /// Shows what has come of the talk. A chat has no report.
    async fn finish(
        &self,
        talked: Result<Option<TurnReport>>,
        mut end: SessionEnd,
        output: SessionOutput<'_>,
        signals: &mut Signals,
    ) -> Conclusion {
        let printer = self.printer;
        let mut reviewed = Ok(());
        if let Some(collected) = &mut end.changes {
            self.recorder.update(|record| record.change_set = collected.set.as_ref().map(|set| set.id.clone()));
            // An interrupted chat still has a read of stdin waiting, which would take the answer to a question.
            let review = if talked.is_ok() && !signals.must_exit() { Review::Ask } else { Review::Announce };
            reviewed = signals.interrupt(review_changes(collected, review, printer)).await;
        }
        let Conclusion { mut ending, outcome, .. } = match talked {
            Ok(Some(report)) => {
                if printer.is_json() && reviewed.is_ok() {
                    let session = output.with(end.changes.as_ref());
                    printer.json(&DriveOutput { report: &report, session, run: self.recorder.record().id });
                }
                Conclusion::new(report.ending, report.outcome.map(drop).map_err(Into::into))
            }
            Ok(None) => Conclusion::new(Ending::Succeeded, Ok(())),
            // The brain has given no account of the turn.
            Err(error) => Conclusion::of_error(error, Ending::Crashed),
        };
        let uncollected = end.collected.as_ref().err().map(|error| Failure::of(error).message);
        if ending == Ending::Succeeded && uncollected.is_some() {
            ending = Ending::Failed;
        }
        Conclusion {
            ending,
            outcome: printer.first_failure([reviewed, outcome, end.collected, end.closed]),
            uncollected,
        }
    }
}

fn print_answer(report: &TurnReport, printer: &Printer) {
    if let Some(value) = &report.structured_answer {
        printer.json(value);
    } else if let Ok(answer) = &report.outcome {
        printer.data(answer);
    }
}
