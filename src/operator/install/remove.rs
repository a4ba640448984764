//! Walks a plan backwards. Nothing is called gone until a read says so.

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use serde_json::Value;

use super::observe::Observed;
use super::plan::Plan;
use super::survey::{is_our_claim, is_our_probe};
use super::{Resource, settle};
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::text::join;
use crate::shared::untyped::{Kind, Object, kinds};

pub struct Remover<'a> {
    pub target: &'a Target,
    pub observed: &'a Observed,
    pub plan: &'a Plan,
    pub printer: &'a Printer,
}

impl Remover<'_> {
    /// Kubernetes and AWS go on side by side, and a failure in one does not spare the other.
    pub async fn run(&self) -> Result<()> {
        use Resource::*;
        self.remove(Brain).await?;
        let in_cluster = async {
            tokio::try_join!(self.remove(Probes), self.remove(Claims), self.remove(Pool))?;
            self.await_pods().await?;
            try_join_all(
                [
                    Template,
                    DomainPolicy,
                    EgressPolicy,
                    HttpCredentials,
                    PullSecret,
                    ModelKey,
                    Token,
                    RoleBinding,
                    Role,
                    ServiceAccount,
                ]
                .map(|resource| self.remove(resource)),
            )
            .await
        };
        let identity = async {
            self.remove(Association).await?;
            self.remove(IamRole).await
        };
        let (in_cluster, identity, repository) = tokio::join!(in_cluster, identity, self.remove(Repository));
        self.printer.first_failure([in_cluster.map(drop), identity, repository])?;
        self.remove(Namespace).await
    }

    async fn remove(&self, resource: Resource) -> Result<()> {
        let Some(step) = self.plan.step(resource) else {
            return Ok(());
        };
        let waiting =
            (resource == Resource::Namespace).then(|| self.printer.step(format!("waiting for {} to go", step.title())));
        match (resource.object(self.target.namespace()), self.observed.object(resource)) {
            (Some((kind, _)), Some(live)) => self.delete(kind, live).await?,
            _ if resource == Resource::Claims => self.claims().await?,
            _ if resource == Resource::Probes => self.probes().await?,
            _ => self.in_aws(resource, &step.name).await?,
        }
        drop(waiting);
        self.printer.done(format!(
            "{} {} gone",
            step.title(),
            if matches!(resource, Resource::Claims | Resource::Probes) { "are" } else { "is" }
        ));
        Ok(())
    }

    async fn delete(&self, kind: Kind, object: &Value) -> Result<()> {
        self.target.kube()?.delete_and_confirm(kind, object, self.target.settings.wait_timeout).await
    }

    async fn claims(&self) -> Result<()> {
        let namespace = self.target.namespace();
        let claims = self.target.kube()?.list(kinds::CLAIM, namespace, Select::All).await?;
        let ours = claims.iter().filter(|claim| is_our_claim(claim, namespace, self.observed.is_blueprint()));
        try_join_all(ours.map(|claim| self.delete(kinds::CLAIM, claim))).await.map(drop)
    }

    async fn probes(&self) -> Result<()> {
        let all = [(kinds::POD, &self.observed.pods), (kinds::NAMESPACE, &self.observed.probe_namespaces)];
        let all = all.into_iter().flat_map(|(kind, reading)| reading.found().iter().map(move |object| (kind, object)));
        try_join_all(
            all.filter(|(_, object)| is_our_probe(object, self.target.namespace()))
                .map(|(kind, object)| self.delete(kind, object)),
        )
        .await
        .map(drop)
    }

    /// The template owns the network policy, which must outlive the last hands pod.
    async fn await_pods(&self) -> Result<()> {
        if self.plan.step(Resource::Template).is_none() {
            return Ok(());
        }
        let (kube, namespace, limit) =
            (self.target.kube()?, self.target.namespace(), self.target.settings.wait_timeout);
        let _waiting = self.printer.step("waiting for the hands' pods to stop");
        if self.plan.step(Resource::Brain).is_some() {
            kube.wait(kinds::POD, namespace, Select::Labels(names::BRAIN_SELECTOR), limit, |pods| {
                (!pods.iter().any(crate::operator::untyped::pods::is_brain)).then_some(())
            })
            .await?
            .context("the brain's pod does not stop")?;
            // An agent can claim a sandbox until its pod is gone.
            self.claims().await?;
        }
        let mut left = String::new();
        let none = |pods: &[Value]| {
            left = join(pods.iter().map(Object::name));
            pods.is_empty().then_some(())
        };
        if kube.wait(kinds::POD, namespace, Select::Labels(names::HANDS_SELECTOR), limit, none).await?.is_none() {
            let message = format!(
                "after {} s these hands pods remain, so their network policy and the namespace stay: {left}",
                limit.as_secs()
            );
            bail!(Failure::failed(message).hint("see what holds them, then run `bh cleanup` again"));
        }
        Ok(())
    }

    async fn in_aws(&self, resource: Resource, name: &str) -> Result<()> {
        let (account, limit) = (self.target.eks()?, self.target.settings.request_timeout);
        let (aws, cluster, what) = (&account.aws, &account.cluster_name, format!("{} {name} to go", resource.noun()));
        let gone = |present: bool| Ok((!present).then_some(()));
        match resource {
            Resource::Repository => {
                aws.delete_repository(name).await?;
                settle::until(&what, limit, async || gone(aws.repository(name).await?.is_some())).await
            }
            Resource::IamRole => {
                aws.delete_role(name).await?;
                settle::until(&what, limit, async || gone(aws.bare_role(name).await?.is_some())).await
            }
            _ => {
                let id = &self
                    .observed
                    .aws
                    .as_ref()
                    .and_then(|aws| aws.association.present())
                    .context("the plan deletes only what was seen")?
                    .id;
                aws.delete_association(cluster, id).await?;
                settle::until(&what, limit, async || gone(aws.association(cluster, id).await?.is_some())).await
            }
        }
    }
}
