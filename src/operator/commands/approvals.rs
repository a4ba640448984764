//! `bh approvals`: shows the calls that wait for a person, and answers them.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::context::Context;
use crate::operator::approvals::{Desk, Verdict, describe};
use crate::operator::ui::{Failure, Printer};
use crate::shared::approval::ApprovalRequest;
use crate::shared::text::revealing;

#[derive(clap::Subcommand)]
pub enum Approvals {
    /// Show each call that waits, with the first 64 KiB of what it would send
    List,
    /// Print all that one call would send or write
    Body {
        /// The id that `bh approvals list` shows
        id: String,
    },
    /// Let one call run, once
    Allow {
        /// The id that `bh approvals list` shows
        id: String,
    },
    /// Deny one call
    Deny {
        /// The id that `bh approvals list` shows
        id: String,
    },
}

#[derive(Serialize)]
struct Answered<'a> {
    verdict: Verdict,
    approver: &'a str,
    call: &'a ApprovalRequest,
}

impl Approvals {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        let desk = Desk::of(&context.target().await?)?;
        match self {
            Self::List => list(&desk, printer).await,
            Self::Body { id } => body(&desk, &id, printer).await,
            Self::Allow { id } => answer(&desk, &id, Verdict::Allowed, printer).await,
            Self::Deny { id } => answer(&desk, &id, Verdict::Denied, printer).await,
        }
    }
}

async fn list(desk: &Desk, printer: &Printer) -> Result<()> {
    let waiting = desk.waiting().await?;
    printer.result(&waiting, || match waiting.as_slice() {
        [] => "no call waits for approval".to_owned(),
        calls => calls.iter().map(|call| describe(call, Timestamp::now())).join("\n\n"),
    });
    if !waiting.is_empty() {
        printer.note("next: bh approvals allow ID, or bh approvals deny ID");
    }
    Ok(())
}

async fn find(desk: &Desk, id: &str) -> Result<ApprovalRequest> {
    let Some(call) = desk.waiting().await?.into_iter().find(|call| call.id == id) else {
        let message = format!("no call {id} waits for approval; it may have been answered, or have run out of time");
        bail!(Failure::failed(message).hint("bh approvals list"));
    };
    Ok(call)
}

/// A terminal gets the body with its control characters escaped. A pipe or a file gets the exact bytes.
async fn body(desk: &Desk, id: &str, printer: &Printer) -> Result<()> {
    let body = desk.whole_body(&find(desk, id).await?).await?;
    if std::io::stdout().is_terminal() {
        printer.data(revealing(&String::from_utf8_lossy(&body)));
    } else {
        printer.stdout().print(&body);
    }
    Ok(())
}

async fn answer(desk: &Desk, id: &str, verdict: Verdict, printer: &Printer) -> Result<()> {
    let call = &find(desk, id).await?;
    printer.note(describe(call, Timestamp::now()));
    let approver = desk.answer(call, verdict).await?;
    let word = if verdict == Verdict::Allowed { "allowed" } else { "denied" };
    printer.done(format!("{word} call {id} as {approver}"));
    printer.result(&Answered { verdict, approver: &approver, call }, String::new);
    Ok(())
}
