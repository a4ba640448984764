use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::Context;
use crate::operator::aws::Aws;
use crate::operator::image::{Daemon, Recipe};
use crate::operator::install::publish::Destination;
use crate::operator::settings::Platform;
use crate::operator::settings::parse;
use crate::operator::target::tags;
use crate::operator::ui::Failure;
use crate::shared::names;

/// No install has this id, so no cleanup removes the repository.
const SHARED: &str = "shared";

#[derive(clap::Subcommand)]
pub enum Image {
    /// Build and push the brain image once, and print the BRAIN_IMAGE that names it
    Push {
        /// The ECR repository to create or reuse, unless IMAGE_REPOSITORY is set
        #[arg(long, default_value = "brain-and-hands-shared", value_name = "NAME")]
        shared_repository: String,
    },
}

impl Image {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (Self::Push { shared_repository: name }, printer, settings) = (self, &context.printer, context.settings()?);
        let recipe = Recipe::new(&settings.image)?;
        let aws;
        let mut daemon = None;
        let destination = match (settings.image.repository.as_ref().map(ToString::to_string), settings.platform) {
            (Some(repository), _) => Destination::Registry { repository, timeout: settings.request_timeout },
            (None, Platform::Kubernetes) => {
                bail!(Failure::usage("there is nowhere to push to").hint("set IMAGE_REPOSITORY"))
            }
            (None, Platform::Eks) => {
                parse::ecr_repository(&name)
                    .map_err(|expected| Failure::usage(format!("--shared-repository must be {expected}")))?;
                aws = Aws::new(&settings.aws, settings.request_timeout).await?;
                printer.note(format!("account {} · region {}", aws.identity().await?.account, settings.aws.region));
                if aws.repository(&name).await?.is_none() {
                    daemon = Some(Daemon::find(settings.wait_timeout).await?);
                    aws.create_repository(&name, &tags(SHARED)).await?;
                    printer.done(format!("created ECR repository {name}; no cleanup removes it"));
                }
                let repository =
                    aws.repository(&name).await?.context("ECR does not show the repository that it just made")?;
                if repository.tags.get(names::INSTALL).is_none_or(|install| install != SHARED) {
                    bail!(
                        Failure::failed(format!("the ECR repository {name} was not made by `bh image push`"))
                            .hint("choose another with --shared-repository")
                    );
                }
                Destination::Ecr { aws: &aws, name, uri: repository.uri }
            }
        };
        let image = match (destination.find(&recipe.tag).await?, daemon) {
            (Some(image), _) => image,
            (None, Some(daemon)) => destination.publish(&daemon, &recipe, printer).await?,
            (None, None) => destination.publish(&Daemon::find(settings.wait_timeout).await?, &recipe, printer).await?,
        };
        printer.result(&json!({"image": image, "arch": settings.image.arch}), || match settings.image.arch.as_str() {
            "amd64" => format!("BRAIN_IMAGE={image}"),
            arch => format!("BRAIN_IMAGE={image}\nNODE_ARCH={arch}"),
        });
        Ok(())
    }
}
