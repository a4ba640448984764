//! Everything that `setup`, `status` and `doctor` read before anything is decided.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::DynamicObject;
use secrecy::SecretString;

use super::desired::{Desired, DesiredImage, EgressFacts, NodeFacts, Runner, policy_text, role_rules};
use super::observe::Observed;
use super::preflight::Preflight;
use super::publish::ImageRepository;
use super::resource::Resource;
use super::{admission, discovery, rules};
use crate::operator::image::registry::{self, Lookup};
use crate::operator::image::{Login, Recipe, Reference};
use crate::operator::reading::Reading;
use crate::operator::settings::{ImageSource, PullSecretMode, Settings};
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Printer};
use crate::shared::kube::Object;
use crate::shared::names;

pub struct Inventory<'a> {
    pub preflight: Preflight,
    pub observed: Observed,
    pub desired: Desired<'a>,
    /// `None` for an image that somebody else publishes.
    pub recipe: Option<Recipe>,
}

impl<'a> Inventory<'a> {
    pub async fn read(target: &'a Target) -> Result<Self> {
        Self::read_beside(target, recipe(&target.settings)?, Observed::read(target)).await
    }

    /// Like `read`, with the role and the repository that the install has, whatever the settings call them.
    pub async fn read_as_installed(target: &'a Target) -> Result<Self> {
        // Not every machine has the executable that runs need, and one that only looks can do without.
        let recipe = match recipe(&target.settings) {
            Err(_) if target.settings.runner.is_some() => None,
            recipe => recipe?,
        };
        Self::read_beside(target, recipe, discovery::recorded(target)).await
    }

    /// Reads everything else while `observing` reads the install.
    async fn read_beside(
        target: &'a Target,
        recipe: Option<Recipe>,
        observing: impl Future<Output = Observed>,
    ) -> Result<Self> {
        let settings = &target.settings;
        let policy = policy_text(settings)?;
        let roles = role_rules(settings)?;
        let install = async {
            let observed = observing.await;
            let image = read_image(target, recipe.as_ref(), &observed).await;
            (observed, image)
        };
        let (preflight, (mut observed, image), egress, nodes) =
            tokio::join!(Preflight::run(target), install, EgressFacts::read(target), NodeFacts::read(target));

        let cluster = target.account.as_ref().and_then(|account| account.cluster.present());
        let mut desired = Desired {
            cluster_arn: cluster.map(|cluster| cluster.arn.clone()).unwrap_or_default(),
            profiles: preflight.profiles.clone(),
            image: image?,
            policy,
            roles,
            egress: egress?,
            nodes,
            runner: Runner::read(settings, target.cluster_id().unwrap_or_default(), &observed)?,
            ..Desired::new(settings, &observed)
        };
        if let Ok(kube) = target.kube() {
            admission::read_previews(kube, &rules::with_initial_rules(&desired, &observed), &mut observed).await;
        }
        rules::keep_the_brain_running(target, &mut desired, &mut observed).await;
        Ok(Self { preflight, observed, desired, recipe })
    }

    /// Like `read`, but if our namespace is being deleted, waits for that. Nothing that is seen in it would last.
    pub async fn read_after_deletion(target: &'a Target, printer: &Printer) -> Result<Self> {
        let inventory = Self::read(target).await?;
        let Some(namespace) = inventory.terminating_namespace() else { return Ok(inventory) };
        let _progress =
            printer.step(format!("waiting for Namespace {} to go, since it is being deleted", namespace.name()));
        target.kube()?.all::<Namespace>().wait_gone(&namespace.metadata, target.settings.wait_timeout).await?;
        Self::read(target).await
    }

    /// What `read_after_deletion` would find, without its wait.
    pub async fn foresee_after_deletion(target: &'a Target, printer: &Printer) -> Result<Self> {
        let inventory = Self::read(target).await?;
        let Some(namespace) = inventory.terminating_namespace() else { return Ok(inventory) };
        printer
            .note(format!("Namespace {} is being deleted, so setup would first wait for it to go", namespace.name()));
        Self::read_beside(target, inventory.recipe, std::future::ready(inventory.observed.without_namespace())).await
    }

    fn terminating_namespace(&self) -> Option<&DynamicObject> {
        let owner = self.observed.owner(self.desired.settings);
        let namespace = self.observed.object(Resource::Namespace);
        namespace.filter(|found| found.is_terminating() && owner.object(Resource::Namespace, *found).is_ours())
    }
}

/// Fails unless the settings say where the brain image comes from. Only `status` can do without.
pub fn require_image_source(settings: &Settings) -> Result<()> {
    if settings.image.source == ImageSource::Unset {
        bail!(Failure::usage("there is nowhere to put the brain image").hint("set IMAGE_REPOSITORY, or BRAIN_IMAGE"));
    }
    Ok(())
}

fn recipe(settings: &Settings) -> Result<Option<Recipe>> {
    match settings.image.source {
        ImageSource::Ecr | ImageSource::Registry(_) => Recipe::new(&settings.image).map(Some),
        ImageSource::Published(_) | ImageSource::Unset => Ok(None),
    }
}

async fn read_image(target: &Target, recipe: Option<&Recipe>, observed: &Observed) -> Result<DesiredImage> {
    match (&target.settings.image.source, recipe) {
        (ImageSource::Published(image), _) => Ok(DesiredImage {
            built_tag: None,
            pinned: Reading::Present(image.to_string()),
            pull_secret: pull_secret(&target.settings, image.as_str(), observed).await?,
        }),
        (source, Some(recipe)) => {
            let pinned = find_built_image(target, &recipe.tag, observed).await;
            let pull_secret = match source {
                ImageSource::Registry(repository) => {
                    pull_secret(&target.settings, &format!("{repository}:{}", recipe.tag), observed).await?
                }
                _ => None,
            };
            Ok(DesiredImage { built_tag: Some(recipe.tag.clone()), pinned, pull_secret })
        }
        (_, None) => Ok(installed_image(observed)),
    }
}

async fn find_built_image(target: &Target, tag: &str, observed: &Observed) -> Reading<String> {
    let in_ecr = observed.repository();
    if let Some(why) = in_ecr.and_then(|repository| repository.reading.failure()) {
        return Reading::Undetermined(why.into());
    }
    let name = in_ecr.map_or("", |repository| &repository.name);
    let uri = in_ecr.and_then(|repository| repository.reading.present()).map(|found| found.uri.clone());
    match ImageRepository::of_install(target, name, uri) {
        Some(repository) => repository.find(tag).await.into(),
        None => Reading::Absent,
    }
}

/// When the settings name no image, the one that the install has counts as right.
fn installed_image(observed: &Observed) -> DesiredImage {
    let brain = observed.typed::<Deployment>(Resource::Brain);
    let annotations = brain.and_then(|brain| brain.spec?.template.metadata?.annotations);
    let image = annotations.and_then(|mut annotations| annotations.remove(names::IMAGE_ANNOTATION));
    DesiredImage {
        built_tag: None,
        pinned: image.map_or(Reading::Absent, Reading::Present),
        pull_secret: stored_pull_secret(observed),
    }
}

/// The operator's login goes into the cluster only when the image cannot be pulled without one.
async fn pull_secret(settings: &Settings, image: &str, observed: &Observed) -> Result<Option<SecretString>> {
    let host = Reference::parse(image).registry();
    // Nodes pull from ECR with their own role, and its logins last only hours.
    if settings.image.pull_secret == PullSecretMode::Never || host.contains(".dkr.ecr.") {
        return Ok(None);
    }
    let Some(login) = Login::for_nodes(host).await? else {
        // An operator who lacks the login must not take it away from the install.
        return Ok(stored_pull_secret(observed));
    };
    let anonymous = registry::lookup(image, None, settings.request_timeout).await;
    match anonymous.context("see whether the brain image needs a pull secret")? {
        Lookup::Denied => Ok(Some(login.docker_config())),
        Lookup::Found(_) | Lookup::Missing => Ok(None),
    }
}

fn stored_pull_secret(observed: &Observed) -> Option<SecretString> {
    observed.secret_text(Resource::PullSecret, DesiredImage::PULL_SECRET_KEY).map(Into::into)
}
