//! Tells the user what came back from a sandbox, and applies it if they agree.

use anyhow::Result;

use super::accept::{ApplyOptions, apply_change_set};
use super::diff::write_diff;
use super::left_out::LeftOut;
use super::store::CollectedChanges;
use crate::operator::ui::{Event, Printer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Review {
    /// Show the diff and ask whether to apply it, if there is a terminal to ask on.
    Ask,
    /// Only name the change set, and the commands that show and apply it.
    Announce,
}

/// Reports collected changes. A set that is not applied here stays in the store.
pub async fn review_changes(collected: &mut CollectedChanges, review: Review, printer: &Printer) -> Result<()> {
    let Some(set) = &mut collected.set else {
        note_left_out(&collected.left_out, printer);
        printer.note("the workspace has no changes");
        return Ok(());
    };

    let has_folder = !set.metadata.imported;
    if review == Review::Ask && has_folder && printer.can_ask() && !printer.is_json() {
        // The diff ends with what was left out.
        write_diff(set, |text| printer.styled_note(text))?;
        if printer.confirm("Apply these changes?").await? {
            return apply_change_set(set, &ApplyOptions::default(), printer).map(drop);
        }
    } else {
        note_left_out(&collected.left_out, printer);
    }

    let id = set.id.short();
    let into = if has_folder { "" } else { " --into DIR" };
    let message =
        format!("change set {id} ({})\nnext: bh changes show {id}, then bh changes apply {id}{into}", set.summary());
    printer.event(Event::ChangeSet { id: set.id.as_str() }, message);
    Ok(())
}

fn note_left_out(left_out: &LeftOut, printer: &Printer) {
    for line in left_out.lines() {
        printer.note(line);
    }
}
