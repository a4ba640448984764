use anyhow::{Context, Result};
use aws_sdk_ecr::types::{ImageIdentifier, ImageTagMutability, Tag};
use base64::prelude::*;

use super::{Aws, Tags, call};

const NO_REPOSITORY: &str = "RepositoryNotFoundException";

#[derive(Clone, Debug)]
pub struct Repository {
    pub arn: String,
    pub uri: String,
    pub tags: Tags,
}

fn tag_list(tags: &Tags) -> Result<Option<Vec<Tag>>> {
    Ok(Some(tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect::<Result<_, _>>()?))
}

impl Aws {
    pub async fn repository(&self, name: &str) -> Result<Option<Repository>> {
        let what = format!("read the ECR repository {name}");
        let Some(answer) =
            call::find(&what, &[NO_REPOSITORY], self.ecr.describe_repositories().repository_names(name).send().await)?
        else {
            return Ok(None);
        };
        let found = answer.repositories().first().with_context(|| format!("cannot {what}: the answer is empty"))?;
        let (arn, uri) = (found.repository_arn().unwrap_or_default(), found.repository_uri().unwrap_or_default());
        let tags =
            call::find(&what, &[NO_REPOSITORY], self.ecr.list_tags_for_resource().resource_arn(arn).send().await)?;
        Ok(tags.map(|tags| Repository {
            arn: arn.into(),
            uri: uri.into(),
            tags: tags.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect(),
        }))
    }

    /// One of that name may exist already, so the caller reads it back and checks whose it is.
    pub async fn create_repository(&self, name: &str, tags: &Tags) -> Result<()> {
        let request =
            self.ecr.create_repository().repository_name(name).image_tag_mutability(ImageTagMutability::Immutable);
        call::converge(
            &format!("create the ECR repository {name}"),
            "RepositoryAlreadyExistsException",
            request.set_tags(tag_list(tags)?).send().await,
        )
    }

    pub async fn tag_repository(&self, repository: &Repository, tags: &Tags) -> Result<()> {
        call::write(
            "tag the ECR repository",
            self.ecr.tag_resource().resource_arn(&repository.arn).set_tags(tag_list(tags)?).send().await,
        )
        .map(drop)
    }

    /// Deletes its images too.
    pub async fn delete_repository(&self, name: &str) -> Result<()> {
        call::converge(
            &format!("delete the ECR repository {name}"),
            NO_REPOSITORY,
            self.ecr.delete_repository().repository_name(name).force(true).send().await,
        )
    }

    pub async fn image_digest(&self, repository: &str, tag: &str) -> Result<Option<String>> {
        let request = self
            .ecr
            .describe_images()
            .repository_name(repository)
            .image_ids(ImageIdentifier::builder().image_tag(tag).build());
        let answer = call::find(
            &format!("look for the image {repository}:{tag}"),
            &["ImageNotFoundException"],
            request.send().await,
        )?;
        Ok(answer.and_then(|answer| answer.image_details?.into_iter().next()?.image_digest))
    }

    /// A user and a password for the account's registry.
    pub async fn registry_login(&self) -> Result<(String, String)> {
        let answer = call::read("get a login for ECR", self.ecr.get_authorization_token().send().await)?;
        let token = answer.authorization_data().first().and_then(|data| data.authorization_token());
        let login = token.and_then(|token| String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok());
        let (user, password) =
            login.as_deref().and_then(|login| login.split_once(':')).context("ECR's login is not user:password")?;
        Ok((user.into(), password.into()))
    }
}
