//! Finds out whether the cluster would admit the install's pods, before a controller tries and only logs the answer.

use std::iter::repeat_n;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Pod, PodSpec, ResourceQuota};
use kube::api::{ApiResource, DynamicObject};

use super::quota::{Turnover, exceeded_in, is_added_up};
use super::{hints, samples};
use crate::operator::install::desired::Desired;
use crate::operator::install::resource::Resource;
use crate::operator::probe::{PROBE_APP, ProbeModel, ProbePods};
use crate::operator::settings::AdmissionCheck;
use crate::operator::target::{brain_pod, cluster, pods};
use crate::operator::ui::Failure;
use crate::shared::kube::{Kube, KubeError, Object, Sandbox, Select};
use crate::shared::names;
use crate::shared::role::RoleName;

/// The probe of enforcement has a listener and a control.
const PROBE_PODS: usize = 2;

/// One of the kinds of pod that `setup` brings about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Hands(RoleName),
    Brain,
    Probes,
}

impl Workload {
    pub fn noun(self) -> String {
        match self {
            Self::Hands(RoleName::DEFAULT) => "the hands' pods".into(),
            Self::Hands(role) => format!("the pods of role {role}"),
            Self::Brain => "the brain's pod".into(),
            Self::Probes => "the probe pods".into(),
        }
    }

    fn topics(self) -> &'static [hints::Topic] {
        match self {
            Self::Hands(_) => hints::HANDS,
            Self::Brain => hints::BRAIN,
            Self::Probes => hints::PROBES,
        }
    }
}

/// Fails if admission refuses the workload, or if the quotas have no room for it even once the old pods are gone.
///
/// Returns a warning if a quota is used up, and it cannot be told whether the old pods will make room.
pub async fn check(kube: &Kube, desired: &Desired<'_>, workload: Workload) -> Result<Option<String>> {
    if desired.settings.admission_check == AdmissionCheck::Skip {
        return Ok(None);
    }
    let mut trial = Trial { kube, desired, workload, over_quota: None };
    let (quotas, admitted) = tokio::try_join!(quotas(kube, desired), trial.run())?;
    let refused = |why: &str| Failure::failed(format!("the cluster would refuse {}: {why}", workload.noun()));
    if quotas.is_empty() {
        let Some(reason) = &trial.over_quota else { return Ok(None) };
        let hint =
            "have the quota raised, or allow yourself to list resourcequotas, so that bh can count the pods that leave";
        bail!(refused(reason).hint(hint));
    }

    let coming = match workload {
        Workload::Hands(role) => [warm_pods(desired, Some((role, admitted)))?, vec![brain_spec(desired)?]].concat(),
        Workload::Brain => [warm_pods(desired, None)?, vec![admitted]].concat(),
        Workload::Probes => [warm_pods(desired, None)?, vec![admitted; PROBE_PODS]].concat(),
    };
    // The probes run while the old brain still does.
    let is_replaced = |pod: &Pod| workload != Workload::Probes && brain_pod::is_brain(pod);
    let turnover = read_turnover(kube, desired, is_replaced, coming).await?;
    if let Some(shortage) = turnover.shortage(&quotas, trial.over_quota.as_deref().and_then(exceeded_in)) {
        let server_says = trial.over_quota.map(|reason| format!("\n{reason}")).unwrap_or_default();
        bail!(refused(&format!("{shortage}{server_says}")).hint(hints::for_shortage(&shortage.resource)));
    }
    let unexplained = trial.over_quota.filter(|reason| !is_added_up(reason));
    Ok(unexplained.map(|reason| format!("a quota may have no room for {}: {reason}", workload.noun())))
}

/// Whether a quota, which has refused the new brain for this reason, has room for it only once the old one is gone.
pub async fn old_brain_is_in_the_way(kube: &Kube, desired: &Desired<'_>, reason: &str) -> Result<bool> {
    let Some(exceeded) = exceeded_in(reason) else { return Ok(false) };
    let quotas = quotas(kube, desired).await?;
    let coming = [warm_pods(desired, None)?, vec![brain_spec(desired)?]].concat();
    let is_short = async |is_replaced: fn(&Pod) -> bool| {
        let turnover = read_turnover(kube, desired, is_replaced, coming.clone()).await?;
        anyhow::Ok(turnover.shortage(&quotas, Some(exceeded)).is_some())
    };
    Ok(is_short(|_| false).await? && !is_short(brain_pod::is_brain).await?)
}

/// The dry runs for one workload. Each object is made from the answer for the one before, as a controller makes it.
struct Trial<'a> {
    kube: &'a Kube,
    desired: &'a Desired<'a>,
    workload: Workload,
    /// The server's refusal for lack of room. It is not final, since the server counts the pods that will leave.
    over_quota: Option<String>,
}

impl Trial<'_> {
    /// Returns the pod as far as admission has shown what it makes of it.
    async fn run(&mut self) -> Result<PodSpec> {
        let pod = match self.workload {
            Workload::Hands(role) => {
                let template = self.try_resource(Resource::Template(role)).await?;
                let sandbox =
                    self.try_object(&ApiResource::erase::<Sandbox>(&()), samples::sandbox(role, &template)).await?;
                samples::hands_pod(&sandbox)?
            }
            Workload::Brain => samples::brain_pod(&self.try_resource(Resource::Brain).await?)?,
            Workload::Probes => probe_pod(self.kube, self.desired).await?,
        };
        let api = self.kube.namespaced::<Pod>(&self.desired.settings.namespace);
        let answer = cluster::once_pods_are_accepted(self.kube, || api.dry_run_create(&pod)).await;
        let spec = self.judge(answer)?.unwrap_or(pod).spec.unwrap_or_default();
        Ok(if matches!(self.workload, Workload::Hands(_)) { with_overhead(self.desired, spec) } else { spec })
    }

    async fn try_resource(&mut self, resource: Resource) -> Result<DynamicObject> {
        let id = resource.object(&self.desired.settings.namespace).context("the resource is no object")?;
        self.try_object(&id.kind, samples::renamed(object(self.desired, resource)?)).await
    }

    /// Returns the object as admission has left it, or as it was if the server gave no answer to go on with.
    async fn try_object(&mut self, kind: &ApiResource, object: DynamicObject) -> Result<DynamicObject> {
        let answer = self.kube.dynamic(kind, Some(&self.desired.settings.namespace)).dry_run_create(&object).await;
        Ok(self.judge(answer)?.unwrap_or(object))
    }

    fn judge<K>(&mut self, answer: Result<K, KubeError>) -> Result<Option<K>> {
        let error = match answer {
            Ok(admitted) => return Ok(Some(admitted)),
            Err(error) => error,
        };
        match error.rejection() {
            Some(reason) if exceeded_in(reason).is_some() => self.over_quota = Some(reason.into()),
            Some(reason) => {
                let failure = Failure::failed(format!("the cluster would refuse {}: {reason}", self.workload.noun()));
                bail!(failure.hint(hints::for_refusal(reason, self.workload.topics())));
            }
            // The controllers may do what the operator may not, so this says nothing about the pods.
            None if error.lacks_permission() => tracing::warn!(%error, "admission is not checked beforehand"),
            None => return Err(error.into()),
        }
        Ok(None)
    }
}

/// An operator who may not see the quotas has only the server's word on them.
async fn quotas(kube: &Kube, desired: &Desired<'_>) -> Result<Vec<ResourceQuota>> {
    match kube.namespaced::<ResourceQuota>(&desired.settings.namespace).list(Select::All).await {
        Err(error) if error.lacks_permission() => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

/// The pods of every full pool, to which the warm ones always give way. `admitted` is what admission made of a role's.
fn warm_pods(desired: &Desired, admitted: Option<(RoleName, PodSpec)>) -> Result<Vec<PodSpec>> {
    let mut pods = Vec::new();
    for (role, hands) in desired.settings.all_hands() {
        let spec = match &admitted {
            Some((tried, spec)) if *tried == role => spec.clone(),
            _ => hands_spec(desired, role)?,
        };
        pods.extend(repeat_n(spec, hands.pool_size));
    }
    Ok(pods)
}

/// `is_replaced` says which pods leave, besides the warm ones.
async fn read_turnover(
    kube: &Kube,
    desired: &Desired<'_>,
    is_replaced: impl Fn(&Pod) -> bool,
    coming: Vec<PodSpec>,
) -> Result<Turnover> {
    let mut turnover = Turnover { coming, ..Turnover::default() };
    let found = kube.namespaced::<Pod>(&desired.settings.namespace).list(Select::All).await?;
    for pod in found.into_iter().filter(|pod| !pods::has_ended(pod)) {
        if pod.is_terminating() || pod.label(names::POOL_HASH_LABEL).is_some() || is_replaced(&pod) {
            turnover.leaving.extend(pod.spec);
        } else {
            turnover.staying.extend(pod.spec);
        }
    }
    Ok(turnover)
}

fn object(desired: &Desired, resource: Resource) -> Result<DynamicObject> {
    desired.manifest(resource).context("every install has a brain and a template")?.object()
}

fn hands_spec(desired: &Desired, role: RoleName) -> Result<PodSpec> {
    let pod = samples::hands_pod(&samples::sandbox(role, &object(desired, Resource::Template(role))?))?;
    Ok(with_overhead(desired, pod.spec.unwrap_or_default()))
}

/// Admission adds the runtime's overhead, but a pod that a quota has refused never comes back from there.
fn with_overhead(desired: &Desired, hands: PodSpec) -> PodSpec {
    let of_class = desired.nodes.runtime_class.present().and_then(|class| class.overhead.clone()?.pod_fixed);
    PodSpec { overhead: hands.overhead.clone().or(of_class), ..hands }
}

fn brain_spec(desired: &Desired) -> Result<PodSpec> {
    Ok(samples::brain_pod(&object(desired, Resource::Brain)?)?.spec.unwrap_or_default())
}

async fn probe_pod(kube: &Kube, desired: &Desired<'_>) -> Result<Pod> {
    let model = ProbeModel { hands: &hands_spec(desired, RoleName::DEFAULT)?, brain: desired.brain_placement() };
    Ok(ProbePods::new(kube, desired.settings).manifest(&desired.settings.namespace, PROBE_APP, &model).await)
}
