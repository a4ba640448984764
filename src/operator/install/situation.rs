//! Everything that `setup`, `status` and `doctor` read before anything is decided.

use anyhow::Result;

use super::desired::{Desired, policy_text};
use super::egress::Surroundings;
use super::observe::Observed;
use super::preflight::Preflight;
use super::publish::BrainImage;
use super::survey::{Finding, object_state};
use super::{Resource, plan};
use crate::operator::target::Target;
use crate::shared::untyped::Object;

pub struct Situation {
    pub preflight: Preflight,
    pub observed: Observed,
    pub image: BrainImage,
    policy: String,
    surroundings: Option<Surroundings>,
}

impl Situation {
    pub async fn read(target: &Target) -> Result<Self> {
        let policy = policy_text(&target.settings)?;
        let install = async {
            let observed = target.observe().await;
            anyhow::Ok((BrainImage::read(target, &observed).await?, observed))
        };
        let (preflight, install, surroundings) =
            tokio::join!(Preflight::run(target), install, Surroundings::read(target));
        let (image, observed) = install?;
        Ok(Self { preflight, observed, image, policy, surroundings: surroundings? })
    }

    pub fn desired<'a>(&self, target: &'a Target) -> Desired<'a> {
        let cluster = target.account.as_ref().and_then(|account| account.cluster.present());
        Desired {
            cluster_arn: cluster.map(|cluster| cluster.arn.clone()).unwrap_or_default(),
            profile: self.preflight.profile.clone(),
            image: self.image.pinned.present().cloned(),
            pull_secret: self.image.pull_secret.clone(),
            policy: self.policy.clone(),
            surroundings: self.surroundings.clone(),
            ..Desired::new(&target.settings, &self.observed)
        }
    }

    /// Our namespace, while it is being deleted. Nothing that was seen in it will last.
    pub fn going_namespace(&self, target: &Target) -> Option<&serde_json::Value> {
        let is_ours = |namespace| object_state(namespace, target.namespace(), self.observed.is_blueprint()).is_ours();
        self.observed.object(Resource::Namespace).filter(|namespace| namespace.is_terminating() && is_ours(namespace))
    }

    pub fn findings(&self, desired: &Desired) -> Vec<Finding> {
        plan::assess(desired, &self.observed, self.image.for_plan())
    }
}
