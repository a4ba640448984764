//! Checks every requirement, so that one run reports all that are unmet.

use anyhow::{Result, bail};
use http::StatusCode;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Namespace;

use super::{cluster, controller, eks, sandboxd, storage};
use crate::operator::aws::Profile;
use crate::operator::image::Builder;
use crate::operator::install::profiles::Profiles;
use crate::operator::settings::Settings;
use crate::operator::target::Target;
use crate::operator::ui::{Event, Failure, Printer, Requirement, Standing};
use crate::shared::kube::Kube;
use crate::shared::text::count;

const ACCESS_ENTRY_FIX: &str = "the cluster does not know your AWS identity: have an access entry made for it with \
                                `aws eks create-access-entry`, and AmazonEKSClusterAdminPolicy associated";

/// The requirements, and what was found in checking them that `setup` needs again.
#[derive(Default)]
pub struct Preflight {
    pub requirements: Vec<Requirement>,
    pub profiles: Option<Profiles>,
    pub builder: Option<Builder>,
}

impl Preflight {
    pub async fn run(target: &Target) -> Self {
        let (mut preflight, in_cluster) = tokio::join!(Self::in_account(target), in_cluster(target));
        preflight.requirements.extend(in_cluster);
        preflight.requirements.extend(sandboxd::warning(target.settings.hands.sandboxd_image.as_str()));
        preflight
    }

    async fn in_account(target: &Target) -> Self {
        let Some(account) = &target.account else { return Self::default() };
        let caller = match &account.identity {
            Ok(identity) => Ok(identity.arn.clone()),
            Err(failure) => Err(failure.clone().hint("sign in to AWS, or set AWS_PROFILE").into()),
        };
        let lookup = Profiles::read(&account.aws, &target.settings).await;
        let profiles = lookup.as_ref().ok().cloned();
        let describe = |found: &Profile| format!("{}, routing to {}", found.arn, count(found.models.len(), "model"));
        let routing = lookup.map(|profiles| profiles.all().map(describe).join("; "));
        let requirements =
            vec![Requirement::new("aws-identity", caller), Requirement::new("inference-profile", routing)];
        Self { requirements, profiles, builder: None }
    }

    /// Adds the requirement of a run that builds the image. It is met without Docker where the build needs none.
    pub async fn require_builder(&mut self, settings: &Settings) {
        let outcome = Builder::find(settings).await.map(|builder| self.builder.insert(builder).description());
        self.requirements.push(Requirement::new("docker", outcome));
    }

    pub fn show_all(&self, printer: &Printer) {
        for requirement in &self.requirements {
            show(requirement, printer);
        }
    }

    pub fn show_problems(&self, printer: &Printer) {
        for requirement in self.requirements.iter().filter(|requirement| requirement.result != Standing::Met) {
            show(requirement, printer);
        }
    }

    /// Fails unless every requirement is met, or is only a warning.
    pub fn verdict(&self) -> Result<()> {
        let having = |standing| self.requirements.iter().filter(|requirement| requirement.result == standing).count();
        let unmet = having(Standing::Unmet);
        if unmet > 0 {
            let message = format!("{} not met; nothing was changed", count(unmet, "requirement"));
            bail!(Failure::failed(message).hint("apply the fixes above, then `bh doctor`"));
        }
        let unknown = having(Standing::Undetermined);
        if unknown > 0 {
            let message = format!("{} could not be checked; nothing was changed", count(unknown, "requirement"));
            bail!(Failure::undetermined(message));
        }
        Ok(())
    }
}

fn show(requirement: &Requirement, printer: &Printer) {
    let mut text = format!("{}: {}", requirement.id, requirement.detail);
    if let Some(fix) = &requirement.fix {
        text += &format!("\nfix: {fix}");
    }
    printer.event(Event::Requirement(requirement), text);
}

/// A cluster that does not answer is one unmet requirement, and not one for each question that it was asked.
async fn in_cluster(target: &Target) -> Vec<Requirement> {
    let kube = match answering_cluster(target).await {
        Ok(kube) => kube,
        Err(error) => return vec![Requirement::new("cluster", Err(error))],
    };
    let (runtime_class, agent_sandbox, storage, on_eks) = tokio::join!(
        cluster::runtime_class(target, kube),
        controller::check(kube),
        storage::check(target, kube),
        eks::in_cluster(target, kube)
    );
    let mut requirements = vec![Requirement::new("cluster", Ok("it answers".into())), runtime_class];
    requirements.extend(agent_sandbox);
    requirements.extend(storage);
    requirements.extend(on_eks);
    requirements
}

async fn answering_cluster(target: &Target) -> Result<&Kube> {
    let kube = target.kube()?;
    match kube.all::<Namespace>().get(target.namespace()).await {
        Ok(_) => Ok(kube),
        Err(error) if target.account.is_some() && error.has_status(StatusCode::UNAUTHORIZED) => {
            bail!(Failure::of(&error.into()).hint(ACCESS_ENTRY_FIX))
        }
        Err(error) => Err(error.into()),
    }
}
