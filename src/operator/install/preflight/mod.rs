//! What must be true before anything is created. Every requirement is tried, so that one run reports them all.

mod cluster;
mod eks;

use std::time::Duration;

use anyhow::{Result, bail};

use crate::operator::aws::Profile;
use crate::operator::image::Daemon;
use crate::operator::target::Target;
use crate::operator::ui::Printer;
use crate::operator::ui::{Exit, Failure};
use crate::shared::text::count;

pub use crate::operator::ui::{Event, Requirement, Standing};

impl Requirement {
    pub fn new(id: &'static str, outcome: Result<String>) -> Self {
        match outcome.map_err(|error| Failure::of(&error)) {
            Ok(detail) => Self { id, result: Standing::Met, detail, fix: None },
            Err(Failure { exit: Exit::Undetermined, message, hint: next }) => Self {
                id,
                result: Standing::Undetermined,
                detail: message,
                fix: next.or(Some("check your credentials, permissions and network".into())),
            },
            Err(failure) => Self { id, result: Standing::Unmet, detail: failure.message, fix: failure.hint },
        }
    }

    pub fn warning(id: &'static str, detail: String, fix: &str) -> Self {
        Self { id, result: Standing::Warning, detail, fix: Some(fix.into()) }
    }
}

#[derive(Default)]
pub struct Preflight {
    pub requirements: Vec<Requirement>,
    pub profile: Option<Profile>,
    pub daemon: Option<Daemon>,
}

impl Preflight {
    pub async fn run(target: &Target) -> Self {
        let ((mut requirements, profile), in_cluster) =
            tokio::join!(eks::in_account(target), cluster::requirements(target));
        requirements.extend(in_cluster);
        Self { requirements, profile, daemon: None }
    }

    pub async fn require_docker(&mut self, patience: Duration) {
        let found = Daemon::find(patience).await;
        let outcome = match &found {
            Ok(daemon) => Ok(daemon.description.clone()),
            Err(error) => Err(Failure::failed(error)
                .hint("start Docker or set DOCKER_HOST; with BRAIN_IMAGE set, none is needed")
                .into()),
        };
        self.requirements.push(Requirement::new("docker", outcome));
        self.daemon = found.ok();
    }

    /// Shows every requirement when `all`, otherwise those that need attention.
    pub fn show(&self, printer: &Printer, all: bool) {
        for requirement in self.requirements.iter().filter(|requirement| all || requirement.result != Standing::Met) {
            let fix = requirement.fix.as_ref().map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
            printer.event(Event::Requirement(requirement), format!("{}: {}{fix}", requirement.id, requirement.detail));
        }
    }

    pub fn verdict(&self) -> Result<()> {
        let with = |result| self.requirements.iter().filter(|requirement| requirement.result == result).count();
        match (with(Standing::Unmet), with(Standing::Undetermined)) {
            (0, 0) => Ok(()),
            (0, unknown) => bail!(Failure::undetermined(format!(
                "{} could not be checked; nothing was changed",
                count(unknown, "requirement")
            ))),
            (unmet, _) => bail!(
                Failure::failed(format!("{} not met; nothing was changed", count(unmet, "requirement")))
                    .hint("apply the fixes above, then `bh doctor`")
            ),
        }
    }
}
