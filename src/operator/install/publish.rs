//! Where the brain image is, and how it gets there.

use anyhow::{Context, Result, bail};
use secrecy::SecretString;

use super::observe::Observed;
use crate::operator::aws::Aws;
use crate::operator::image::registry;
use crate::operator::image::registry::Lookup;
use crate::operator::image::{Daemon, Login, Recipe, Reference};
use crate::operator::reading::Reading;
use crate::operator::settings::{ImageSource, PullSecretMode};
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;

pub enum Destination<'a> {
    Ecr { aws: &'a Aws, name: String, uri: String },
    Registry { repository: String, timeout: std::time::Duration },
}

impl Destination<'_> {
    fn repository(&self) -> &str {
        match self {
            Self::Ecr { uri, .. } => uri,
            Self::Registry { repository, .. } => repository,
        }
    }

    async fn login(&self) -> Result<Option<Login>> {
        let host = Reference::parse(self.repository()).registry();
        match self {
            Self::Ecr { aws, .. } => {
                let login = aws.registry_login().await?;
                Ok(Some(Login { server: host.into(), user: login.user, password: login.password }))
            }
            Self::Registry { .. } => Login::find(host).await,
        }
    }

    /// The image by tag and digest, if the registry has it.
    pub async fn find(&self, tag: &str) -> Result<Option<String>> {
        let image = format!("{}:{tag}", self.repository());
        let digest = match self {
            Self::Ecr { aws, name, .. } => aws.image_digest(name, tag).await?,
            Self::Registry { timeout, .. } => {
                let login = self.login().await?;
                match registry::lookup(&image, login.as_ref(), *timeout).await? {
                    Lookup::Found(digest) => Some(digest),
                    Lookup::Denied if login.is_none() => bail!(Failure::undetermined(format!(
                        "the registry of {image} wants a login; run `docker login`"
                    ))),
                    Lookup::Missing | Lookup::Denied => None,
                }
            }
        };
        Ok(digest.map(|digest| format!("{image}@{digest}")))
    }

    pub async fn publish(&self, daemon: &Daemon, recipe: &Recipe, printer: &Printer) -> Result<String> {
        let image = format!("{}:{}", self.repository(), recipe.tag);
        daemon.build(recipe, &image, printer).await?;
        let step = printer.step(format!("pushing {image}"));
        let pushed = daemon.push(self.repository(), &recipe.tag, self.login().await?.as_ref(), &step).await;
        // The registry decides. A push can fail in silence, and can fail because another run pushed the same tag first.
        match self.find(&recipe.tag).await? {
            Some(pinned) => {
                step.done(format!("pushed {image}"));
                Ok(pinned)
            }
            None => {
                let cause = pushed.err().map_or(
                    format!("the push of {image} ended without an error, but the registry does not have it"),
                    |error| format!("{error:#}"),
                );
                let refused = ["unauthorized", "authentication required", "no basic auth", "denied"]
                    .iter()
                    .any(|sign| cause.to_lowercase().contains(sign));
                let next = match self {
                    Self::Registry { repository, .. } if refused => {
                        format!("docker login {}", Reference::parse(repository).registry())
                    }
                    Self::Ecr { .. } if refused => "bh doctor".into(),
                    _ => "run this command again".into(),
                };
                bail!(Failure::failed(cause).hint(next))
            }
        }
    }
}

/// What is known of the brain image before anything is written.
pub struct BrainImage {
    /// `None` for an image that somebody else publishes.
    pub recipe: Option<Recipe>,
    pub pinned: Reading<String>,
    pub pull_secret: Option<SecretString>,
}

impl BrainImage {
    pub async fn read(target: &Target, observed: &Observed) -> Result<Self> {
        let settings = &target.settings;
        let (recipe, pinned, outside_ecr) = match &settings.image.source {
            ImageSource::Published(image) => (None, Reading::Present(image.to_string()), Some(image.to_string())),
            ImageSource::Unset => bail!(
                Failure::usage("there is nowhere to put the brain image").hint("set IMAGE_REPOSITORY, or BRAIN_IMAGE")
            ),
            source => {
                let recipe = Recipe::new(&settings.image)?;
                let pinned = match destination(target, observed) {
                    Some(destination) => destination.find(&recipe.tag).await.into(),
                    None => Reading::Absent,
                };
                let image = if let ImageSource::Registry(repository) = source {
                    Some(format!("{repository}:{}", recipe.tag))
                } else {
                    None
                };
                (Some(recipe), pinned, image)
            }
        };
        let pull_secret = match outside_ecr.filter(|_| settings.image.pull_secret == PullSecretMode::Auto) {
            Some(image) => pull_secret(target, &image, observed).await?,
            None => None,
        };
        Ok(Self { recipe, pinned, pull_secret })
    }

    pub fn needs_building(&self) -> bool {
        self.pinned == Reading::Absent
    }

    pub fn for_plan(&self) -> Option<(&str, &Reading<String>)> {
        self.recipe.as_ref().map(|recipe| (recipe.tag.as_str(), &self.pinned))
    }
}

/// `None` while the ECR repository does not exist.
pub fn destination<'a>(target: &'a Target, observed: &Observed) -> Option<Destination<'a>> {
    if let ImageSource::Registry(repository) = &target.settings.image.source {
        return Some(Destination::Registry {
            repository: repository.to_string(),
            timeout: target.settings.request_timeout,
        });
    }
    let aws = observed.aws.as_ref()?;
    Some(Destination::Ecr {
        aws: &target.account.as_ref()?.aws,
        name: aws.repository_name.clone(),
        uri: aws.repository.as_ref()?.present()?.uri.clone(),
    })
}

/// The operator's login goes into the cluster only when the image cannot be pulled without one.
async fn pull_secret(target: &Target, image: &str, observed: &Observed) -> Result<Option<SecretString>> {
    let host = Reference::parse(image).registry();
    // Nodes pull from ECR with their own role, and its logins last only hours.
    if host.contains(".dkr.ecr.") {
        return Ok(None);
    }
    let Some(login) = Login::find(host).await?.filter(|login| !login.is_token()) else {
        // An operator without the login must not take it from the install.
        let stored = observed
            .object(super::Resource::PullSecret)
            .and_then(|secret| crate::operator::untyped::pods::secret_text(secret, ".dockerconfigjson"));
        return Ok(stored.map(Into::into));
    };
    let anonymous = registry::lookup(image, None, target.settings.request_timeout)
        .await
        .context("see whether the brain image needs a pull secret")?;
    Ok((anonymous == Lookup::Denied).then(|| login.docker_config()))
}
