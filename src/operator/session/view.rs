//! Shows a session's events to the user.

use std::cell::RefCell;

use indicatif::ProgressBar;

use super::events::{Activity, Observer, SessionEvent};
use super::state::{Disruption, Storage};
use crate::operator::changes::{ChangeSet, name_first_few};
use crate::operator::turn::TurnView;
use crate::operator::ui::{Event, Printer, Progress};
use crate::shared::text::{count, duration};

pub struct SessionView<'a> {
    printer: &'a Printer,
    activity: RefCell<Option<ActivityView<'a>>>,
    suggests_continuing: bool,
}

/// The line that a terminal shows during an activity. Dropping it clears the line.
enum ActivityView<'a> {
    Spinner { _line: Progress },
    Transfer { line: Progress, bar: ProgressBar },
    Turn(TurnView<'a>),
}

impl<'a> SessionView<'a> {
    pub fn new(printer: &'a Printer) -> Self {
        Self { printer, activity: RefCell::new(None), suggests_continuing: true }
    }

    /// The view of a session that is opened for something other than a conversation.
    pub fn without_conversation(printer: &'a Printer) -> Self {
        Self { suggests_continuing: false, ..Self::new(printer) }
    }

    fn begin(&self, activity: Activity) -> ActivityView<'a> {
        let printer = self.printer;
        let transfer =
            |line: Progress, total_bytes| ActivityView::Transfer { bar: line.bytes(Some(total_bytes)), line };
        match activity {
            Activity::ReadingFolder(folder) => {
                ActivityView::Spinner { _line: printer.spinner(format!("reading {}", folder.display())) }
            }
            Activity::LookingForEdits => ActivityView::Spinner { _line: printer.spinner("looking for your edits") },
            Activity::ResumingSandbox => {
                ActivityView::Spinner { _line: printer.step("resuming the session's sandbox") }
            }
            Activity::Uploading { files, bytes } => {
                transfer(printer.step(format!("sending {}", count(files, "file"))), bytes)
            }
            Activity::SendingHistory => ActivityView::Spinner { _line: printer.step("sending the git history") },
            Activity::Collecting => transfer(printer.step("fetching the changes"), 0),
            Activity::WaitingForBrain => {
                ActivityView::Spinner { _line: printer.step("waiting for a brain, to fetch the changes through") }
            }
            Activity::Turn => ActivityView::Turn(TurnView::new(printer)),
        }
    }

    fn show_disruption(&self, disruption: Disruption) {
        let warning = match disruption {
            Disruption::Expired => {
                "the session's sandbox has expired or was deleted, and its files with it; this is a new one"
            }
            Disruption::PodReplaced(Storage::Memory) => "the session's pod was replaced, and its files are gone",
            // Every resume of a suspended session gives it a new pod, and the files are still there.
            Disruption::PodReplaced(Storage::Volume) => return,
            Disruption::Restarted => "the session's sandbox has crashed and restarted, and its processes are gone",
        };
        self.printer.warn(warning);
    }
}

impl Observer for SessionView<'_> {
    fn observe(&self, event: SessionEvent) {
        let printer = self.printer;
        let mut activity = self.activity.borrow_mut();
        match event {
            SessionEvent::Began(begun) => *activity = Some(self.begin(begun)),
            SessionEvent::Ended => *activity = None,
            SessionEvent::Transferred { bytes, total_bytes } => {
                if let Some(ActivityView::Transfer { bar, .. }) = &*activity {
                    bar.set_length(total_bytes);
                    bar.set_position(bytes);
                }
            }
            SessionEvent::Uploaded { files, folder } => {
                if let Some(ActivityView::Transfer { line, .. }) = activity.take() {
                    line.done(format!("sent {} to {folder}", count(files, "file")));
                }
            }
            SessionEvent::Turn(event) => {
                if let Some(ActivityView::Turn(view)) = &*activity {
                    view.show(event);
                }
            }
            SessionEvent::LeftOut(left_out) => {
                for line in left_out.lines() {
                    printer.note(line);
                }
            }
            SessionEvent::GitNotAsked(why) => printer.warn(format!(
                "git could not say what to leave out, so only the repository's own ignore files are followed: {why}"
            )),
            SessionEvent::HistorySent => printer.done("sent the git history"),
            SessionEvent::HistoryReveals(paths) => printer.warn(format!(
                "the agent can read these in the history, although they were left out: {}",
                name_first_few(paths)
            )),
            SessionEvent::SandboxLacksGit => printer.warn(
                "the sandbox has no git to read the history with; set HANDS_IMAGE to an image that has, and run \
                 `bh setup`",
            ),
            SessionEvent::EditsSent(paths) => {
                printer.done(format!("sent your version of {}", name_first_few(paths)));
            }
            SessionEvent::EditsConflict(paths) => printer.warn(format!(
                "conflict: you and the agent have both changed {}, so your version was not sent\n\
                 to keep yours, reject the agent's: bh changes apply ID --interactive",
                name_first_few(paths)
            )),
            SessionEvent::EditsNotSent(error) => {
                printer.warn(format!("your edits of the folder may not have reached the sandbox: {error:#}"));
            }
            SessionEvent::WorkspaceLost => printer.warn(
                "the sandbox no longer holds the workspace, so the folder is sent again; work that was collected is \
                 in `bh changes list`",
            ),
            SessionEvent::PackWarning(line) => printer.warn(line),
            SessionEvent::Checkpointed(set) => {
                let message = format!("checkpoint {} ({})", set.id.short(), set.summary());
                printer.event(Event::Checkpoint { id: set.id.as_str() }, message);
            }
            SessionEvent::CheckpointFailed(error) => printer.warn(format!("no checkpoint was made: {error:#}")),
            SessionEvent::Salvaged(set) => {
                printer.warn(format!("the workspace may have been wiped or replaced; change set {}", as_of(set)));
            }
            SessionEvent::CheckpointRemains(set) => printer.note(format!("checkpoint {}", as_of(set))),
            SessionEvent::WaitingForNode(why) => printer.note(format!("a sandbox is waiting for a node: {why}")),
            SessionEvent::RenewalFailed(message) => printer.warn(message),
            SessionEvent::Threatened(threat) => printer.warn(format!("{threat}; stopping, to collect the work")),
            SessionEvent::SandboxDisrupted(disruption) => self.show_disruption(disruption),
            SessionEvent::SandboxUnchecked(error) => {
                printer.warn(format!("cannot tell whether the sandbox is as the last turn left it: {error:#}"));
            }
            SessionEvent::ConversationRestored => {
                printer.note("the brain has restarted; the conversation was restored from this machine");
            }
            SessionEvent::LastTurnLost => printer.warn(
                "its last turn was cut off before it was saved, and is lost; what that turn did to files remains",
            ),
            SessionEvent::AuditInDoubt => printer.warn(
                "the session's audit lines are damaged or differ from the brain's, so the policy's history may be \
                 incomplete; see `bh audit --local`",
            ),
            SessionEvent::Stored(_) if !self.suggests_continuing => {}
            SessionEvent::Stored(name) => {
                printer.note(format!("continue with `bh drive --session {name}`; `bh sessions list` shows its expiry"));
            }
            SessionEvent::Kept(lease) => {
                let lease = duration(lease);
                printer.note(format!(
                    "any sandbox is kept for about {lease}, or as long as the agent asked; see `bh status`"
                ));
            }
            SessionEvent::Released(claims) => {
                printer.event(Event::Released { claims }, format!("released {}", count(claims.len(), "claim")));
            }
        }
    }
}

fn as_of(set: &ChangeSet) -> String {
    format!("{} has the work as it was {} ago ({})", set.id.short(), set.age(), set.summary())
}
