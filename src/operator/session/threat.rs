//! The things that are about to end a sandbox while it holds work.

use std::fmt;

use crate::operator::target::connection::ExpiryCause;
use crate::operator::turn::{Ending, Stop};
use crate::operator::ui::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threat {
    Expiry(ExpiryCause),
    /// The pod is evicted or deleted, and its files will go with it.
    PodEnding,
}

impl fmt::Display for Threat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expiry(ExpiryCause::NotRenewed) => "the sandbox's lease cannot be renewed, and is about to end",
            Self::Expiry(ExpiryCause::EndOfLifetime) => "the sandbox is near the end of its lifetime",
            Self::Expiry(ExpiryCause::Missed) => "the sandbox has expired",
            Self::PodEnding => "the sandbox reports that its pod is being evicted or deleted",
        })
    }
}

impl From<Threat> for Stop {
    fn from(threat: Threat) -> Self {
        let is_limit = threat == Threat::Expiry(ExpiryCause::EndOfLifetime);
        Self { ending: if is_limit { Ending::Limit } else { Ending::Crashed }, failure: threat.into() }
    }
}

impl From<Threat> for Failure {
    fn from(threat: Threat) -> Self {
        let failure = Self::failed(format!("the work was stopped early: {threat}"));
        match threat {
            Threat::Expiry(ExpiryCause::NotRenewed) => failure.hint("renew your credentials, and run this again"),
            Threat::Expiry(ExpiryCause::EndOfLifetime) => {
                failure.hint("go on in a new sandbox, or raise MAX_SANDBOX_LIFETIME and run `bh setup`")
            }
            Threat::Expiry(ExpiryCause::Missed) | Threat::PodEnding => failure,
        }
    }
}
