//! Runs the selected checks at once, and leaves nothing behind however it ends.

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::check::{Check, Evidence, Needs, Outcome, Verdict};
use super::scene::Scene;
use super::{catalogue, limits};
use crate::operator::target::Target;
use crate::operator::ui::Printer;
use crate::operator::ui::{Exit, Failure};
use crate::shared::signals::Signals;
use crate::shared::text::count;
use crate::shared::untyped::kinds;

pub struct Selection {
    pub only: Vec<String>,
    pub skip: Vec<String>,
    pub with_model: bool,
}

fn names(check: &Check, list: &[String]) -> bool {
    list.iter().any(|name| name == check.id || name == check.group())
}

impl Selection {
    /// A misspelt id must not pass by selecting nothing.
    pub fn checks(&self) -> Result<Vec<&'static Check>> {
        if let Some(unknown) = self
            .only
            .iter()
            .chain(&self.skip)
            .find(|name| !catalogue().any(|check| names(check, std::slice::from_ref(name))))
        {
            bail!(Failure::usage(format!("{unknown} is neither a check nor a group")).hint("bh verify --list"));
        }
        Ok(catalogue().filter(|check| self.only.is_empty() || names(check, &self.only)).collect())
    }

    fn reason_to_skip(&self, check: &Check, target: &Target) -> Option<&'static str> {
        match check.needs {
            _ if names(check, &self.skip) => Some("left out with --skip"),
            Needs::Eks if target.account.is_none() => Some("it concerns AWS, and PLATFORM is kubernetes"),
            Needs::Model if !self.with_model => Some("it spends tokens, so it needs --with-model"),
            _ => None,
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Run {
    pub version: &'static str,
    pub started: jiff::Timestamp,
    pub seconds: f64,
    pub target: Value,
    pub checks: Vec<Outcome>,
    pub not_limited: Vec<String>,
    /// Why the run stopped early or could not remove its probes.
    pub error: Option<String>,
    #[serde(skip)]
    pub failure: Option<Failure>,
}

impl Run {
    pub fn new() -> Self {
        Self { version: env!("CARGO_PKG_VERSION"), started: jiff::Timestamp::now(), ..Self::default() }
    }

    pub fn abort(&mut self, error: &anyhow::Error) {
        let failure = Failure::of(error);
        self.error = Some(failure.message.clone());
        self.failure = Some(failure);
    }

    pub fn with(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|outcome| outcome.result == verdict).count()
    }

    pub fn exit(&self) -> Exit {
        match self.failure.as_ref().map(|failure| failure.exit) {
            Some(Exit::Interrupted) => Exit::Interrupted,
            _ if self.with(Verdict::Fail) > 0 => Exit::Failed,
            Some(exit) => exit,
            None if self.with(Verdict::Inconclusive) > 0 || self.with(Verdict::Pass) == 0 => Exit::Undetermined,
            None => Exit::Success,
        }
    }

    pub fn summary(&self) -> String {
        let with = |verdict| self.with(verdict);
        format!(
            "{} passed, {} failed, {} inconclusive, {} skipped",
            with(Verdict::Pass),
            with(Verdict::Fail),
            with(Verdict::Inconclusive),
            with(Verdict::Skipped)
        )
    }

    pub async fn check(
        &mut self,
        target: &Target,
        selection: &Selection,
        signals: &mut Signals,
        printer: &Printer,
    ) -> Result<()> {
        let (started, selected) = (Instant::now(), selection.checks()?);
        self.target = serde_json::json!(target.describe());
        if signals.interrupt(target.kube()?.get(kinds::NAMESPACE, "", target.namespace())).await?.is_none() {
            bail!(
                Failure::failed(format!("there is no install: the namespace {} does not exist", target.namespace()))
                    .hint("bh setup")
            );
        }
        let scene = Scene::new(target, printer)?;
        let step = printer.step(format!("running {}", count(selected.len(), "check")));
        let mut finished = Vec::new();
        let checking = async {
            let mut running: FuturesUnordered<_> =
                selected.iter().map(|check| run_one(check, &scene, selection.reason_to_skip(check, target))).collect();
            while let Some(outcome) = running.next().await {
                finished.push(outcome);
                let waiting =
                    selected.iter().filter(|check| !finished.iter().any(|outcome: &Outcome| outcome.id == check.id));
                step.detail(&crate::shared::text::join(waiting.map(|check| check.id)));
            }
            Ok(limits::describe(&scene).await)
        };
        let ended = signals.interrupt(checking).await;
        step.detail("removing its probes");
        let tidied = signals.interrupt(scene.tidy()).await;
        let outcome_of = |check: &&Check| {
            let cut_off = || {
                let mut evidence = Evidence::default();
                evidence.weigh(None, "the run was interrupted");
                Outcome::new(check, evidence, 0.0)
            };
            let outcome = finished.iter().find(|outcome| outcome.id == check.id).cloned().unwrap_or_else(cut_off);
            Outcome { left_out: names(check, &selection.skip), ..outcome }
        };
        (self.checks, self.seconds) = (selected.iter().map(outcome_of).collect(), started.elapsed().as_secs_f64());
        let left = tidied.err().map(|error| {
            Failure::undetermined(format!("probes or claims of this run may remain: {error:#}"))
                .hint("they expire by themselves, and `bh cleanup` removes them")
        });
        if let (Err(_), Some(left)) = (&ended, &left) {
            printer.warn(left);
        }
        self.not_limited = ended?;
        left.map_or(Ok(()), |left| Err(left.into()))
    }
}

async fn run_one(check: &Check, scene: &Scene<'_>, skip: Option<&str>) -> Outcome {
    let (started, mut evidence) = (Instant::now(), Evidence::default());
    if let Some(why) = skip {
        evidence.skip(why);
    } else if let Err(error) = (check.probe)(scene, &mut evidence).await {
        evidence.weigh(None, Failure::of(&error).message);
    }
    if evidence.0.is_empty() {
        evidence.weigh(None, "there was nothing to probe");
    }
    scene.scrub(&mut evidence).await;
    Outcome::new(check, evidence, started.elapsed().as_secs_f64())
}
