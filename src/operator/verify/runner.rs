//! Runs the selected checks side by side, and leaves nothing behind however it ends.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Namespace;
use tokio::time::Instant;

use super::accepted::AcceptedRun;
use super::check::{Check, Subject};
use super::comparison::Comparison;
use super::environment::Environment;
use super::evidence::Evidence;
use super::fixtures::Fixtures;
use super::not_limited;
use super::run::{Outcome, Run};
use super::selection::Selection;
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Printer, Progress};
use crate::shared::signals::Signals;
use crate::shared::text::{count, join};

/// The outcomes of the checks that have ended, by id.
type Finished = BTreeMap<&'static str, Outcome>;

/// Fills in `run`. After an error, `run` still holds whatever was found until then.
pub async fn run_checks(
    run: &mut Run,
    target: &Target,
    selection: &Selection,
    accepted: Option<&AcceptedRun>,
    signals: &mut Signals,
    printer: &Printer,
) -> Result<()> {
    let started = Instant::now();
    let checks = selection.checks()?;
    run.target = Some(target.describe());
    signals.interrupt(ensure_installed(target)).await?;

    let settings = &target.settings;
    let roles = settings.roles.keys().map(|role| (*role, settings.of_role(*role))).collect();
    let fixtures = Fixtures::new(target, &roles, printer)?;
    let progress = printer.step(format!("running {}", count(checks.len(), "check")));
    let mut finished = Finished::new();
    let checking = async {
        run_all(&checks, selection, &fixtures, &progress, &mut finished).await;
        run.environment = Environment::read(&fixtures).await;
        run.not_limited = not_limited::describe(&fixtures.install).await;
        Ok(())
    };
    let checked = signals.interrupt(checking).await;
    progress.detail("removing its probes");
    let removal = signals.interrupt(fixtures.remove()).await.map_err(may_remain);

    for check in checks {
        run.outcomes.push(finished.remove(check.id).unwrap_or_else(|| interrupted(check, selection)));
    }
    run.matrix = fixtures.matrix.take();
    run.duration = started.elapsed();
    match checked {
        Ok(()) => {
            run.comparison = accepted.map(|accepted| Comparison::new(accepted, run, selection));
            Ok(removal?)
        }
        Err(interrupt) => {
            if let Err(failure) = removal {
                printer.warn(failure);
            }
            Err(interrupt)
        }
    }
}

async fn ensure_installed(target: &Target) -> Result<()> {
    let namespace = target.namespace();
    if target.kube()?.all::<Namespace>().get(namespace).await?.is_none() {
        let failure = Failure::failed(format!("there is no install: the namespace {namespace} does not exist"));
        bail!(failure.hint("bh setup"));
    }
    Ok(())
}

/// Adds each outcome to `finished` as it comes, so that an interrupt loses none.
async fn run_all(
    checks: &[&'static Check],
    selection: &Selection,
    fixtures: &Fixtures<'_>,
    progress: &Progress,
    finished: &mut Finished,
) {
    let (last, first): (Vec<&Check>, Vec<&Check>) =
        checks.iter().partition(|check| check.subject == Subject::EndOfSandbox);
    for stage in [first, last] {
        let mut running: FuturesUnordered<_> = stage.iter().map(|check| run_one(check, selection, fixtures)).collect();
        while let Some(outcome) = running.next().await {
            finished.insert(outcome.check.id, outcome);
            let waiting = stage.iter().map(|check| check.id).filter(|id| !finished.contains_key(id));
            progress.detail(&join(waiting));
        }
    }
}

async fn run_one(check: &'static Check, selection: &Selection, fixtures: &Fixtures<'_>) -> Outcome {
    let started = Instant::now();
    let mut evidence = Evidence::default();
    let mut by_role = BTreeMap::new();
    if let Some(reason) = selection.reason_to_skip(check, fixtures.install.is_on_eks()) {
        evidence.skip(reason);
    } else if check.subject == Subject::Install || fixtures.other_roles.is_empty() {
        evidence = gather(check, fixtures).await;
    } else {
        let gathering = fixtures.all_roles().map(async |role| (role.install.role, gather(check, role).await));
        for (role, seen) in join_all(gathering).await {
            by_role.insert(role, seen.verdict());
            evidence.add_role(role, seen);
        }
    }
    // Whatever the hands print can reach the evidence.
    if let Ok(token) = fixtures.install.token().await {
        evidence.redact_token(token);
    }
    let duration = started.elapsed();
    tracing::debug!(took = ?duration, "verify: {} is {}", check.id, evidence.verdict());
    Outcome { check, evidence, by_role, duration, left_out: selection.leaves_out(check) }
}

async fn gather(check: &Check, fixtures: &Fixtures<'_>) -> Evidence {
    fixtures.start_a_pod_if_cold().await;
    let mut evidence = Evidence::default();
    if let Err(error) = (check.probe)(fixtures, &mut evidence).await {
        evidence.inconclusive(Failure::of(&error).message);
    }
    if evidence.observations().is_empty() {
        evidence.inconclusive("there was nothing to probe");
    }
    evidence
}

fn interrupted(check: &'static Check, selection: &Selection) -> Outcome {
    let mut evidence = Evidence::default();
    evidence.inconclusive("the run was interrupted");
    Outcome {
        check,
        evidence,
        by_role: BTreeMap::new(),
        duration: Duration::ZERO,
        left_out: selection.leaves_out(check),
    }
}

fn may_remain(error: anyhow::Error) -> Failure {
    Failure::undetermined(format!("probes or claims of this run may remain: {error:#}"))
        .hint("the claims expire and the probes stop by themselves; `bh cleanup` removes what stays")
}
