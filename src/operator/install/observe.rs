//! Reads an install. Nothing here writes, and a failed read is kept as an undetermined reading.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::api::{ApiResource, DynamicObject};
use serde::de::DeserializeOwned;

use super::ownership::{Origin, Owner, Ownership, is_blueprint_namespace};
use super::record::Record;
use super::resource::Resource;
use crate::operator::aws::{Association, Repository, Role, Tags};
use crate::operator::reading::Reading;
use crate::operator::settings::{ImageSource, ScheduleName, Settings};
use crate::operator::target::rules::LiveRules;
use crate::operator::target::{Account, Target, pods};
use crate::shared::kube::{Kube, KubeError, Object, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, Select};
use crate::shared::names;
use crate::shared::role::RoleName;

/// Everything that was read of one install.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub objects: BTreeMap<Resource, Reading<DynamicObject>>,
    /// `None` with `PLATFORM=kubernetes`.
    pub aws: Option<AwsResources>,
    pub pods: Reading<Vec<Pod>>,
    /// Those of every role.
    pub warm_sandboxes: Reading<Vec<DynamicObject>>,
    pub claims: Reading<Vec<SandboxClaim>>,
    pub probe_namespaces: Reading<Vec<Namespace>>,
    /// The other installs that may share the role and the repository. This is read only for a blueprint install.
    pub blueprint_neighbours: Reading<Vec<String>>,
    /// What the brain says of its rules. This is absent when there was no need to ask, or no brain to answer.
    pub live_rules: Reading<LiveRules>,
    /// What an apply would store, for the objects of which that had to be asked.
    pub previews: BTreeMap<Resource, Reading<DynamicObject>>,
    /// A warm Sandbox as admission would leave it, for the roles of which that had to be asked.
    pub warm_samples: BTreeMap<RoleName, Reading<DynamicObject>>,
}

#[derive(Clone, Debug)]
pub struct AwsResources {
    pub role: Named<Role>,
    pub association: Reading<Association>,
    /// `None` when the image comes from elsewhere.
    pub repository: Option<Named<Repository>>,
    /// What earlier setups made under other names. No brain needs these, and only `cleanup` writes to them.
    pub other_roles: Vec<Named<Role>>,
    pub other_repositories: Vec<Named<Repository>>,
}

impl AwsResources {
    pub fn new(role: Named<Role>, association: Reading<Association>, repository: Option<Named<Repository>>) -> Self {
        Self { role, association, repository, other_roles: Vec::new(), other_repositories: Vec::new() }
    }

    pub fn roles(&self) -> impl Iterator<Item = &Named<Role>> {
        std::iter::once(&self.role).chain(&self.other_roles)
    }

    pub fn repositories(&self) -> impl Iterator<Item = &Named<Repository>> {
        self.repository.iter().chain(&self.other_repositories)
    }
}

/// An AWS resource, and the name under which it was looked for.
#[derive(Clone, Debug)]
pub struct Named<T> {
    pub name: String,
    pub reading: Reading<T>,
    /// The name that the settings give, if this one was taken from the install instead.
    pub instead_of: Option<String>,
}

impl<T> Named<T> {
    pub fn new(name: &str, reading: Reading<T>) -> Self {
        Self { name: name.into(), reading, instead_of: None }
    }
}

impl Observed {
    pub fn reading(&self, resource: Resource) -> &Reading<DynamicObject> {
        static UNREAD: LazyLock<Reading<DynamicObject>> = LazyLock::new(Reading::default);
        self.objects.get(&resource).unwrap_or(&UNREAD)
    }

    pub fn object(&self, resource: Resource) -> Option<&DynamicObject> {
        self.reading(resource).present()
    }

    /// The parts that the settings ask for, and what the namespace has of other roles.
    pub fn resources(&self, settings: &Settings) -> BTreeSet<Resource> {
        Resource::wanted(settings).into_iter().chain(self.objects.keys().copied()).collect()
    }

    pub fn warm_sandboxes_of(&self, role: RoleName) -> Vec<DynamicObject> {
        let selector = role.warm_selector();
        self.warm_sandboxes.items().iter().filter(|sandbox| sandbox.is_selected_by(&selector)).cloned().collect()
    }

    /// The claims on a role's pool, whoever made them.
    pub fn claims_of(&self, role: RoleName) -> impl Iterator<Item = &SandboxClaim> {
        self.claims.items().iter().filter(move |claim| claim.role() == Some(role))
    }

    pub fn live_run_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.items().iter().filter(|pod| pod.is_selected_by(names::RUN_SELECTOR) && !pods::has_ended(pod))
    }

    pub fn preview(&self, resource: Resource) -> Option<&DynamicObject> {
        self.previews.get(&resource)?.present()
    }

    pub fn typed<K: kube::Resource + DeserializeOwned>(&self, resource: Resource) -> Option<K> {
        typed(self.object(resource)?)
    }

    pub fn secret_text(&self, secret: Resource, key: &str) -> Option<String> {
        pods::secret_text(&self.typed::<Secret>(secret)?, key)
    }

    pub fn role(&self) -> Option<&Role> {
        self.aws.as_ref()?.role.reading.present()
    }

    pub fn association(&self) -> Option<&Association> {
        self.aws.as_ref()?.association.present()
    }

    pub fn repository(&self) -> Option<&Named<Repository>> {
        self.aws.as_ref()?.repository.as_ref()
    }

    /// The ECR repository that the latest `setup` noted on the namespace.
    pub fn recorded_repository(&self) -> Option<&str> {
        self.object(Resource::Namespace)?.annotation(names::REPOSITORY_ANNOTATION)
    }

    fn stored_record(&self) -> Option<Record> {
        Record::stored_on(self.object(Resource::Namespace)?)
    }

    /// Every name that the namespace holds.
    pub fn record(&self) -> Record {
        let mut record = self.stored_record().unwrap_or_default();
        record.repositories.extend(self.recorded_repository().map(Into::into));
        record
    }

    /// The record that `setup` leaves on the namespace.
    ///
    /// An install from before the record needs none for as long as its association and its repository's annotation
    /// say all that it would.
    pub fn record_after_setup(&self) -> Option<Record> {
        let Some(aws) = &self.aws else { return self.stored_record() };
        let mut record = self.record();
        let earlier_roles = aws.other_roles.iter().filter(|role| !matches!(role.reading, Reading::Absent));
        record.roles.extend(earlier_roles.chain([&aws.role]).map(|role| role.name.clone()));
        record.repositories.extend(aws.repository.iter().map(|repository| repository.name.clone()));
        if self.object(Resource::Namespace).is_none() {
            // An association without a namespace is the remainder of an install whose record is lost.
            return Some(Record { complete: self.association().is_none(), ..record });
        }
        let is_associated = self.association().is_some_and(|association| association.role_name() == aws.role.name);
        if self.stored_record().is_none() && is_associated && record.repositories.len() <= 1 {
            return None;
        }
        Some(record)
    }

    pub fn is_blueprint(&self) -> bool {
        self.object(Resource::Namespace).is_some_and(is_blueprint_namespace)
    }

    pub fn owner(&self, settings: &Settings) -> Owner {
        let origin = if let Some(why) = self.reading(Resource::Namespace).failure() {
            Origin::Undetermined(why.into())
        } else if self.is_blueprint() {
            Origin::Blueprint { neighbours: self.blueprint_neighbours.clone() }
        } else {
            Origin::NotBlueprint
        };
        Owner::new(settings, origin)
    }

    /// What will be left once the namespace is gone.
    pub fn without_namespace(self) -> Self {
        Self {
            objects: self.objects.into_keys().map(|resource| (resource, Reading::Absent)).collect(),
            pods: Reading::Present(Vec::new()),
            warm_sandboxes: Reading::Present(Vec::new()),
            claims: Reading::Present(Vec::new()),
            ..self
        }
    }

    pub async fn read(target: &Target) -> Self {
        let namespace = target.namespace();
        let probe_selector = format!("{},{}={namespace}", names::PROBE_LABEL, names::INSTALL);
        let (objects, pods, warm_sandboxes, claims, probe_namespaces, aws) = tokio::join!(
            read_objects(target),
            read_list(target, async |kube| kube.namespaced::<Pod>(namespace).list(Select::All).await),
            read_list(target, async |kube| sandboxes(kube, namespace, names::POOL_HASH_LABEL).await),
            read_list(target, async |kube| kube.namespaced::<SandboxClaim>(namespace).list(Select::All).await),
            read_list(target, async |kube| kube.all::<Namespace>().list(Select::Labels(&probe_selector)).await),
            read_aws(target),
        );
        let mut observed = Self { objects, aws, pods, warm_sandboxes, claims, probe_namespaces, ..Self::default() };
        if let Some(account) = &target.account {
            if observed.is_blueprint() {
                let neighbours = blueprint_neighbours(target, account, observed.role()).await;
                observed.blueprint_neighbours = neighbours.map(Some).into();
            }
            observed.avoid_stock_names(&target.settings, account).await;
            observed.read_associated_role(&target.settings, account).await;
        }
        observed
    }

    /// An install from before the record names its role only in its association.
    async fn read_associated_role(&mut self, settings: &Settings, account: &Account) {
        let owner = self.owner(settings);
        let has_record = self.stored_record().is_some();
        let Some(aws) = &mut self.aws else { return };
        let Some(association) = aws.association.present() else { return };
        if association.role_name() == aws.role.name || owner.tagged(&association.tags) != Ownership::Ours {
            return;
        }
        let role = read_role(account, association.role_name()).await;
        // Somebody may have pointed the association at a role of their own.
        let may_be_ours = role.reading.present().map_or(!has_record, |found| owner.may_own(&found.tags));
        if may_be_ours {
            aws.other_roles.push(role);
        }
    }

    /// The blueprint's `.env` spells out its default names. With only `NAMESPACE` changed, they stand for that
    /// namespace's defaults, unless this install already holds the resource of the stock name.
    async fn avoid_stock_names(&mut self, settings: &Settings, account: &Account) {
        let namespace = settings.namespace.as_str();
        if namespace == names::PRODUCT {
            return;
        }
        let owner = self.owner(settings);
        let Some(aws) = &mut self.aws else { return };
        if aws.role.name == names::STOCK_ROLE && is_not_held(&aws.role.reading, |role| &role.tags, &owner) {
            aws.role = read_role(account, &format!("{namespace}-brain")).await;
        }
        if let Some(repository) = &mut aws.repository
            && repository.name == names::PRODUCT
            && is_not_held(&repository.reading, |repository| &repository.tags, &owner)
        {
            *repository = read_repository(account, namespace).await;
        }
    }
}

/// An object that was read with every field, as the type of its kind.
pub fn typed<K: kube::Resource + DeserializeOwned>(object: &DynamicObject) -> Option<K> {
    let parsed = object.clone().try_parse();
    // The error is left out of the log, since it can quote a value of a Secret.
    parsed.inspect_err(|_| tracing::warn!("the object {} does not have the shape of its kind", object.name())).ok()
}

/// The Sandboxes with these labels. They have every field, since any can differ from the template.
pub async fn sandboxes(kube: &Kube, namespace: &str, selector: &str) -> Result<Vec<DynamicObject>, KubeError> {
    let sandboxes = kube.dynamic(&ApiResource::erase::<Sandbox>(&()), Some(namespace));
    sandboxes.list(Select::Labels(selector)).await
}

/// Whether the install certainly does not hold the resource. After a failed read, it still may.
fn is_not_held<T>(reading: &Reading<T>, tags: impl Fn(&T) -> &Tags, owner: &Owner) -> bool {
    match reading {
        Reading::Present(found) => !owner.may_own(tags(found)),
        Reading::Absent => true,
        Reading::Undetermined(_) => false,
    }
}

/// A cluster that EKS says is deleted holds nothing. One that cannot be reached may hold anything.
async fn read_cluster<T>(target: &Target, read: impl AsyncFnOnce(&Kube) -> Result<Option<T>, KubeError>) -> Reading<T> {
    if target.cluster_is_deleted() {
        return Reading::Absent;
    }
    match target.kube() {
        Ok(kube) => read(kube).await.into(),
        Err(failure) => Reading::Undetermined(failure.message),
    }
}

async fn read_list<T>(target: &Target, list: impl AsyncFnOnce(&Kube) -> Result<Vec<T>, KubeError>) -> Reading<Vec<T>> {
    read_cluster(target, async |kube| list(kube).await.map(Some)).await
}

async fn read_objects(target: &Target) -> BTreeMap<Resource, Reading<DynamicObject>> {
    let named = Resource::objects(target.namespace(), []).into_iter().filter(|(resource, _)| !resource.is_cron_job());
    let by_name = named.map(async |(resource, id)| {
        let reading = read_cluster(target, async |kube| id.api(kube).get(&id.name).await).await;
        (resource, reading)
    });
    let cron_job = |name: &str| match name {
        names::RUNNER => Some(Resource::Runner),
        _ => ScheduleName::of_cron_job(name).map(Resource::Schedule),
    };
    let (by_name, templates, pools, cron_jobs) = tokio::join!(
        join_all(by_name),
        read_kind::<SandboxTemplate>(target, |name| RoleName::of_template(name).map(Resource::Template)),
        read_kind::<SandboxWarmPool>(target, |name| RoleName::of_pool(name).map(Resource::Pool)),
        read_kind::<CronJob>(target, cron_job),
    );
    by_name.into_iter().chain(templates).chain(pools).chain(cron_jobs).collect()
}

/// A list also finds the object of a role or a schedule that the settings no longer have.
async fn read_kind<K: kube::Resource<DynamicType = ()>>(
    target: &Target,
    resource_by_name: fn(&str) -> Option<Resource>,
) -> BTreeMap<Resource, Reading<DynamicObject>> {
    let kind = ApiResource::erase::<K>(&());
    let listed = read_list(target, async |kube| kube.dynamic(&kind, Some(target.namespace())).list(Select::All).await);
    let listed = listed.await;
    let unlisted = listed.failure().map_or(Reading::Absent, |why| Reading::Undetermined(why.into()));

    let is_of_kind = |resource: &Resource| resource.object(target.namespace()).is_some_and(|id| id.kind == kind);
    let wanted = Resource::wanted(&target.settings).into_iter().filter(is_of_kind);
    let mut readings: BTreeMap<_, _> = wanted.map(|resource| (resource, unlisted.clone())).collect();
    for object in listed.items() {
        if let Some(resource) = resource_by_name(object.name()) {
            readings.insert(resource, Reading::Present(object.clone()));
        }
    }
    readings
}

async fn read_aws(target: &Target) -> Option<AwsResources> {
    let account = target.account.as_ref()?;
    let settings = &target.settings;
    let repository = async {
        match settings.image.source {
            ImageSource::Ecr => Some(read_repository(account, &settings.aws.repository).await),
            _ => None,
        }
    };
    let (role, association, repository) = tokio::join!(
        read_role(account, &settings.aws.role),
        brain_association(account, target.namespace()),
        repository
    );
    Some(AwsResources::new(role, association.into(), repository))
}

pub(super) async fn read_role(account: &Account, name: &str) -> Named<Role> {
    Named::new(name, account.aws.role(name).await.into())
}

pub(super) async fn read_repository(account: &Account, name: &str) -> Named<Repository> {
    Named::new(name, account.aws.repository(name).await.into())
}

/// EKS allows one association for a ServiceAccount, and deletes it with the cluster.
pub async fn brain_association(account: &Account, namespace: &str) -> Result<Option<Association>> {
    let Some(cluster) = account.cluster.known()? else { return Ok(None) };
    let mut found = account.aws.associations(&cluster.name, Some(namespace), Some(names::BRAIN)).await?;
    Ok(found.pop())
}

/// The other namespaces that the blueprint made, and those whose pods are given `role`.
async fn blueprint_neighbours(target: &Target, account: &Account, role: Option<&Role>) -> Result<Vec<String>> {
    let selector = format!("{}={},!{}", names::MANAGED_BY_LABEL, names::PRODUCT, names::INSTALL);
    let namespaces = target.kube()?.all::<Namespace>().list_metadata(Select::Labels(&selector)).await?;
    let mut neighbours: BTreeSet<String> = namespaces.iter().map(|namespace| namespace.name().into()).collect();
    for association in account.aws.associations(&account.cluster_name, None, None).await? {
        if role.is_some_and(|role| role.arn == association.role_arn) {
            neighbours.insert(association.namespace);
        }
    }
    neighbours.remove(target.namespace());
    Ok(neighbours.into_iter().collect())
}
