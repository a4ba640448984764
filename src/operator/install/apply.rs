//! Walks a plan forwards. Every write can be repeated, so a run that was cut off anywhere is finished by the next.

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use serde_json::{Value, json};

use super::desired::{Desired, invoke_policy};
use super::observe::{InAws, Observed};
use super::plan::{Action, Plan, Step};
use super::publish;
use super::publish::Destination;
use super::survey::{Owner, State, is_our_claim, object_state};
use super::{Resource, drift, enforcement, settle};
use crate::operator::aws::{Association, Role, Tags, TrustPolicy, document};
use crate::operator::image::{Daemon, Recipe};
use crate::operator::reading::Reading;
use crate::operator::target::Target;
use crate::operator::target::{Account, install_id, tags};
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::operator::untyped::pods;
use crate::shared::names;
use crate::shared::random::random_bytes;
use crate::shared::untyped::{ApiError, Object, kinds};

pub struct Applier<'a> {
    pub target: &'a Target,
    pub observed: &'a Observed,
    pub plan: &'a Plan,
    pub printer: &'a Printer,
    /// Present when the image must be built.
    pub build: Option<(&'a Daemon, &'a Recipe)>,
}

/// Something of the same name can appear between the plan and the write.
fn expect_ours(state: State, step: &Step) -> Result<()> {
    if state.is_ours() {
        return Ok(());
    }
    bail!(
        Failure::failed(format!("{} appeared meanwhile and is not ours: {}", step.title(), state.words().1))
            .hint("bh status")
    )
}

impl Applier<'_> {
    /// The image, IAM and the hands do not wait for each other; the brain needs all three.
    pub async fn run(&self, desired: &Desired<'_>) -> Result<()> {
        // The unmarked namespace is what makes the blueprint's other resources ours, so it is marked last.
        if !self.observed.is_blueprint() {
            self.object(Resource::Namespace, desired).await?;
        }
        let (image, (), mut desired) = tokio::try_join!(self.image(), self.identity(desired), self.hands(desired))?;
        desired.image = image.or(desired.image);
        let brain = async {
            if self.target.settings.probe_enforcement
                && self.plan.step(Resource::Brain).or(self.plan.step(Resource::Template)).is_some()
            {
                settle::pool(self.target, &desired, self.printer).await?;
                enforcement::establish(self.target, self.printer).await?;
            }
            self.object(Resource::Brain, &desired).await?;
            settle::brain(self.target, self.printer).await
        };
        tokio::try_join!(brain, settle::pool(self.target, &desired, self.printer))?;
        if self.observed.is_blueprint() {
            self.adopt_claims().await?;
            self.object(Resource::Namespace, &desired).await?;
        }
        Ok(())
    }

    async fn adopt_claims(&self) -> Result<()> {
        let (kube, namespace) = (self.target.kube()?, self.target.namespace());
        for claim in kube.list(kinds::CLAIM, namespace, crate::shared::kube::Select::All).await? {
            if is_our_claim(&claim, namespace, true) && !is_our_claim(&claim, namespace, false) {
                kube.merge(kinds::CLAIM, &claim, json!({"metadata": {"labels": names::labels(namespace)}})).await?;
            }
        }
        Ok(())
    }

    fn report(&self, step: &Step) {
        self.printer.done(match step.action {
            Action::Create => format!("created {}", step.title()),
            Action::Update => format!("updated {}: {}", step.title(), step.reason),
            Action::Delete => format!("deleted {}: {}", step.title(), step.reason),
        });
    }

    async fn hands<'d>(&self, desired: &Desired<'d>) -> Result<Desired<'d>> {
        let mut desired = desired.clone();
        self.token(&mut desired).await?;
        use Resource::*;
        for resource in [
            PullSecret,
            Template,
            Pool,
            ModelKey,
            HttpCredentials,
            DomainPolicy,
            EgressPolicy,
            ServiceAccount,
            Role,
            RoleBinding,
        ] {
            self.object(resource, &desired).await?;
        }
        Ok(desired)
    }

    async fn object(&self, resource: Resource, desired: &Desired<'_>) -> Result<()> {
        let (Some(step), Some((kind, name))) = (self.plan.step(resource), resource.object(self.target.namespace()))
        else {
            return Ok(());
        };
        let (kube, namespace, wanted) = (self.target.kube()?, self.target.namespace(), desired.manifest(resource));
        let wait = self.target.settings.wait_timeout;
        // A build can take minutes, and a forced apply overwrites whatever is there by then.
        let mut live = kube.get(kind, namespace, name).await?;
        if let Some(found) = &live {
            expect_ours(object_state(found, namespace, self.observed.is_blueprint()), step)?;
            if found.is_terminating() {
                kube.wait_gone(kind, &live.take().unwrap_or_default(), wait).await?;
            } else if wanted.as_ref().is_none_or(|wanted| drift::needs_recreating(wanted, found)) {
                kube.delete_and_confirm(kind, &live.take().unwrap_or_default(), wait).await?;
            }
        }
        if let Some(wanted) = wanted {
            if let Some(live) = live.filter(|_| kind != kinds::NAMESPACE) {
                self.take_over(kind, live).await?;
            }
            kube.apply(kind, &wanted).await?;
        }
        self.report(step);
        Ok(())
    }

    async fn take_over(&self, kind: crate::shared::untyped::Kind, mut live: Value) -> Result<()> {
        let (kube, mut conflicts) = (self.target.kube()?, 0);
        while let Some(patch) = drift::takeover(&live) {
            match kube.merge(kind, &live, patch).await {
                // Controllers write the status all the time.
                Err(error) if ApiError::has_code(&error, 409) && conflicts < 10 => conflicts += 1,
                outcome => return outcome.map(drop),
            }
            live = kube
                .get(kind, live.namespace(), live.name())
                .await?
                .filter(|now| now.uid() == live.uid())
                .context("it was deleted meanwhile")?;
        }
        Ok(())
    }

    /// A new token is written only over what was observed. Of two runs at once, one wins and both use its token.
    async fn token(&self, desired: &mut Desired<'_>) -> Result<()> {
        let Some(step) = self.plan.step(Resource::Token) else {
            return Ok(());
        };
        let (kube, namespace) = (self.target.kube()?, self.target.namespace());
        let minted = desired.token.is_none();
        desired.token.get_or_insert_with(|| BASE64_STANDARD.encode(random_bytes::<32>()).into());
        let mut wanted = desired.manifest(Resource::Token).context("every install has a token")?;
        let live = self.observed.object(Resource::Token);
        let written = match live {
            Some(live) if !live.is_terminating() && !drift::needs_recreating(&wanted, live) => {
                wanted["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
                kube.merge(kinds::SECRET, live, json!({"metadata": wanted["metadata"], "data": wanted["data"]})).await
            }
            _ => {
                if let Some(live) = live {
                    kube.delete_and_confirm(kinds::SECRET, live, self.target.settings.wait_timeout).await?;
                }
                kube.create(kinds::SECRET, &wanted).await
            }
        };
        let stored = match written {
            Err(error) if ApiError::has_code(&error, 409) => {
                kube.get(kinds::SECRET, namespace, names::TOKEN_SECRET).await?.ok_or(error)?
            }
            written => written?,
        };
        expect_ours(object_state(&stored, namespace, false), step)?;
        let token = pods::secret_text(&stored, "token");
        if token.is_none() || (minted && token == live.and_then(|live| pods::secret_text(live, "token"))) {
            bail!(
                Failure::failed("the token's Secret changed meanwhile, and the new token was not stored")
                    .hint("run this command again")
            );
        }
        desired.token = token.map(Into::into);
        self.report(step);
        Ok(())
    }

    fn aws(&self) -> Result<(&Account, &InAws, Tags)> {
        Ok((
            self.target.eks()?,
            self.observed.aws.as_ref().context("AWS was not observed")?,
            tags(&install_id(&self.target.settings)),
        ))
    }

    fn owner(&self) -> Owner<'_> {
        Owner::new(&self.target.settings, self.observed)
    }

    async fn image(&self) -> Result<Option<String>> {
        let mut destination = publish::destination(self.target, self.observed);
        if let Some(step) = self.plan.step(Resource::Repository) {
            let (Account { aws, .. }, observed, tags) = self.aws()?;
            match observed.repository.as_ref().and_then(Reading::present) {
                Some(adopted) => aws.tag_repository(adopted, &tags).await?,
                None => aws.create_repository(&step.name, &tags).await?,
            }
            let repository =
                aws.repository(&step.name).await?.context("ECR does not show the repository that it just made")?;
            expect_ours(self.owner().tagged(&repository.tags), step)?;
            destination = Some(Destination::Ecr { aws, name: step.name.clone(), uri: repository.uri });
            self.report(step);
        }
        match (self.build, destination) {
            (Some((daemon, recipe)), Some(destination)) => {
                destination.publish(daemon, recipe, self.printer).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    async fn identity(&self, desired: &Desired<'_>) -> Result<()> {
        let Some(observed) = &self.observed.aws else {
            return Ok(());
        };
        // A wrong association goes first: once a deleted role is made again, nothing shows that this one is for the old role.
        if let Some(wrong) =
            observed.association.present().filter(|live| drift::association(live, &observed.role).is_some())
        {
            let account = self.target.eks()?;
            account.aws.delete_association(&account.cluster_name, &wrong.id).await?;
        }
        let role = match self.plan.step(Resource::IamRole) {
            Some(step) => self.role(step, desired).await?,
            None => observed.role.present().context("a role that needs no step exists")?.clone(),
        };
        match self.plan.step(Resource::Association) {
            Some(step) => self.association(step, &role).await,
            None => Ok(()),
        }
    }

    async fn role(&self, step: &Step, desired: &Desired<'_>) -> Result<Role> {
        let ((Account { aws, .. }, observed, tags), settings, name) = (self.aws()?, &self.target.settings, &step.name);
        let role = match observed.role.present() {
            Some(role) => role.clone(),
            None => {
                let created = aws.create_role(name, &settings.aws, &desired.trust(), &tags).await;
                created.with_context(|| Failure::failed("make the brain's role").hint("if your account demands them, set PERMISSIONS_BOUNDARY and ROLE_PATH; `bh doctor` checks your permissions"))?;
                settle::until("IAM to show the new role", settings.request_timeout, async || {
                    Ok(aws.bare_role(name).await?)
                })
                .await?
            }
        };
        expect_ours(self.owner().role(&role), step)?;
        if !role.tags.contains_key(names::INSTALL) {
            aws.tag_role(name, &tags).await?;
        }
        if !document::differences(&desired.trust(), &role.trust).is_empty() {
            aws.put_trust(name, &desired.trust()).await?;
        }
        if let Some(boundary) = settings.aws.boundary.as_ref().filter(|_| role.boundary != settings.aws.boundary) {
            aws.put_boundary(name, boundary).await?;
        }
        aws.put_role_policy(name, &invoke_policy(desired.profile.as_ref().context("preflight reads the profile")?))
            .await?;
        self.report(step);
        Ok(role)
    }

    async fn association(&self, step: &Step, role: &Role) -> Result<()> {
        let ((account, observed, tags), namespace) = (self.aws()?, self.target.namespace());
        let (aws, cluster) = (&account.aws, &account.cluster_name);
        match observed.association.present() {
            Some(adopted) if drift::association(adopted, &observed.role).is_none() => {
                aws.tag_association(adopted, &tags).await?
            }
            live => {
                let waiting = self.printer.step("associating the role; EKS can take a minute to see a new one");
                let wanted = Association {
                    namespace: namespace.into(),
                    service_account: names::BRAIN.into(),
                    role_arn: role.arn.clone(),
                    tags,
                    ..Association::default()
                };
                let trust =
                    self.plan.step(Resource::IamRole).map_or(TrustPolicy::Unchanged, |_| TrustPolicy::JustWritten);
                aws.create_association(cluster, &wanted, trust).await?;
                let listed = async || {
                    Ok(aws
                        .associations(cluster, Some(namespace), Some(names::BRAIN))
                        .await?
                        .pop()
                        .filter(|found| live.is_none_or(|old| old.id != found.id)))
                };
                let found =
                    settle::until("EKS to list the new association", self.target.settings.request_timeout, listed)
                        .await?;
                drop(waiting);
                let state = if found.role_arn == role.arn {
                    self.owner().tagged(&found.tags)
                } else {
                    State::Foreign(format!("it is for {}", found.role_arn))
                };
                expect_ours(state, step)?;
            }
        }
        self.report(step);
        Ok(())
    }
}
