//! What a check is: a claim, a probe that gathers evidence on it, and a fix for when it is false.

use anyhow::Result;
use futures::future::LocalBoxFuture;
use serde::Serialize;

use super::evidence::Evidence;
use super::fixtures::Fixtures;

/// What a check needs before it applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Eks,
    /// The check spends tokens, so it runs only with `--with-model`.
    Model,
}

/// What a claim is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Install,
    /// The check runs once for each role, and passes only if it does for all.
    EachRole,
    /// Like `EachRole`, but the check deletes the role's sandbox, so it starts when all other checks have ended.
    EndOfSandbox,
}

/// Gathers readings and judges them. An error adds an inconclusive observation, and keeps any failure seen before it.
pub type Probe = for<'a> fn(&'a Fixtures<'a>, &'a mut Evidence) -> LocalBoxFuture<'a, Result<()>>;

pub struct Check {
    /// The id has the form `group.name`. Pipelines select by it, so it never changes.
    pub id: &'static str,
    pub claim: &'static str,
    pub fix: &'static str,
    pub subject: Subject,
    pub needs: Needs,
    pub probe: Probe,
}

/// A check as `bh verify --list` prints it.
#[derive(Serialize)]
pub struct CheckSummary {
    pub id: &'static str,
    pub group: &'static str,
    pub claim: &'static str,
    pub fix: &'static str,
}

impl Check {
    pub fn group(&self) -> &'static str {
        self.id.split_once('.').map_or(self.id, |(group, _)| group)
    }

    /// Whether `name` is the check's id or its group.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.id || name == self.group()
    }

    pub fn summary(&self) -> CheckSummary {
        CheckSummary { id: self.id, group: self.group(), claim: self.claim, fix: self.fix }
    }
}
