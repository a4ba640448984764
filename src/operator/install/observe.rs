//! Reads an install. It decides nothing and writes nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::join_all;
use serde_json::Value;

use super::{Resource, survey};
use crate::operator::aws::{Association, Repository, Role};
use crate::operator::reading::Reading;
use crate::operator::settings::ImageSource;
use crate::operator::target::Target;
use crate::operator::target::{Account, install_id};
use crate::shared::kube::Select;
use crate::shared::names;
use crate::shared::untyped::{Kind, Object, kinds};

#[derive(Clone, Debug, Default)]
pub struct InAws {
    pub role_name: String,
    pub role: Reading<Role>,
    pub association: Reading<Association>,
    pub repository_name: String,
    /// `None` when the settings take the image from elsewhere.
    pub repository: Option<Reading<Repository>>,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub objects: BTreeMap<Resource, Reading<Value>>,
    pub aws: Option<InAws>,
    pub pods: Reading<Vec<Value>>,
    pub sandboxes: Reading<Vec<Value>>,
    pub claims: Reading<Vec<Value>>,
    pub probe_namespaces: Reading<Vec<Value>>,
    /// For an install made by hand from the blueprint: other such installs, which may share its role and repository.
    pub blueprint_neighbours: Reading<Vec<String>>,
}

impl Observed {
    pub fn reading(&self, resource: Resource) -> &Reading<Value> {
        self.objects.get(&resource).unwrap_or(&Reading::Absent)
    }

    pub fn object(&self, resource: Resource) -> Option<&Value> {
        self.reading(resource).present()
    }

    pub fn recorded_repository(&self) -> Option<&str> {
        self.object(Resource::Namespace)?.annotation(names::REPOSITORY_ANNOTATION)
    }

    /// The blueprint labels only the namespace, and without the install's label.
    pub fn is_blueprint(&self) -> bool {
        self.object(Resource::Namespace).is_some_and(|namespace| {
            namespace.label(names::MANAGED_BY_LABEL) == Some(names::PRODUCT)
                && namespace.label(names::INSTALL).is_none()
        })
    }
}

impl Reading<Vec<Value>> {
    pub fn found(&self) -> &[Value] {
        self.present().map_or(&[], Vec::as_slice)
    }
}

impl Target {
    /// A deleted cluster holds nothing.
    async fn read<T>(&self, read: impl AsyncFnOnce(&crate::shared::kube::Kube) -> Result<Option<T>>) -> Reading<T> {
        match self.kube() {
            _ if self.cluster_is_deleted() => Reading::Absent,
            Ok(kube) => read(kube).await.into(),
            Err(failure) => Reading::Undetermined(failure.message),
        }
    }

    async fn read_list(&self, kind: Kind, select: Select<'_>) -> Reading<Vec<Value>> {
        self.read(async |kube| kube.list(kind, self.namespace(), select).await.map(Some)).await
    }

    pub async fn observe(&self) -> Observed {
        let namespace = self.namespace();
        let objects = join_all(Resource::OBJECTS.iter().map(async |(resource, kind, _)| {
            let name = resource.object(namespace).map_or("", |(_, name)| name);
            (*resource, self.read(async |kube| kube.get(*kind, namespace, name).await).await)
        }));
        let probes = format!("{},{}={namespace}", names::PROBE_LABEL, names::INSTALL);
        let (objects, pods, sandboxes, claims, probe_namespaces, aws) = tokio::join!(
            objects,
            self.read_list(kinds::POD, Select::All),
            self.read_list(kinds::SANDBOX, Select::Labels(names::WARM_SELECTOR)),
            self.read_list(kinds::CLAIM, Select::All),
            self.read_list(kinds::NAMESPACE, Select::Labels(&probes)),
            futures::future::OptionFuture::from(self.account.as_ref().map(|account| self.observe_aws(account))),
        );
        let mut observed = Observed {
            objects: objects.into_iter().collect(),
            aws,
            pods,
            sandboxes,
            claims,
            probe_namespaces,
            ..Observed::default()
        };
        if let Some(account) = &self.account {
            if observed.is_blueprint() {
                observed.blueprint_neighbours = self.blueprint_neighbours(account, &observed).await.map(Some).into();
            }
            self.leave_stock_names_to_their_owner(account, &mut observed).await;
        }
        observed
    }

    async fn observe_aws(&self, account: &Account) -> InAws {
        let (aws, settings) = (&account.aws, &self.settings.aws);
        let association = async {
            match account.cluster.known()? {
                Some(cluster) => {
                    anyhow::Ok(aws.associations(&cluster.name, Some(self.namespace()), Some(names::BRAIN)).await?.pop())
                }
                None => Ok(None),
            }
        };
        let repository = (self.settings.image.source == ImageSource::Ecr).then(|| aws.repository(&settings.repository));
        let (role, association, repository) =
            tokio::join!(aws.role(&settings.role), association, futures::future::OptionFuture::from(repository));
        InAws {
            role_name: settings.role.clone(),
            role: role.into(),
            association: association.into(),
            repository_name: settings.repository.clone(),
            repository: repository.map(Reading::from),
        }
    }

    async fn blueprint_neighbours(&self, account: &Account, observed: &Observed) -> Result<Vec<String>> {
        let selector = format!("{}={},!{}", names::MANAGED_BY_LABEL, names::PRODUCT, names::INSTALL);
        let namespaces = self.kube()?.list_metadata(kinds::NAMESPACE, "", Select::Labels(&selector)).await?;
        let role = observed.aws.as_ref().and_then(|aws| aws.role.present());
        let associations = account.aws.associations(&account.cluster_name, None, None).await?;
        let sharing =
            associations.into_iter().filter(|association| role.is_some_and(|role| role.arn == association.role_arn));
        let all = namespaces
            .iter()
            .map(|namespace| namespace.name().to_owned())
            .chain(sharing.map(|association| association.namespace));
        Ok(all
            .filter(|namespace| namespace != self.namespace())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect())
    }

    /// The blueprint's `.env` spells out its default names. With only `NAMESPACE` changed, they stand for that
    /// namespace's defaults, unless this install already holds the resource of the stock name.
    async fn leave_stock_names_to_their_owner(&self, account: &Account, observed: &mut Observed) {
        let (namespace, install, adopting) = (self.namespace(), install_id(&self.settings), observed.is_blueprint());
        let Some(aws) = observed.aws.as_mut().filter(|_| namespace != names::PRODUCT) else { return };
        let keeps = |tags: Option<Option<&crate::operator::aws::Tags>>| {
            tags.is_none_or(|tags| tags.is_some_and(|tags| survey::may_be_ours(tags, &install, adopting)))
        };
        if aws.role_name == names::STOCK_ROLE && !keeps(aws.role.known().ok().map(|role| role.map(|role| &role.tags))) {
            aws.role_name = format!("{namespace}-brain");
            aws.role = account.aws.role(&aws.role_name).await.into();
        }
        if let Some(repository) = &mut aws.repository
            && aws.repository_name == names::PRODUCT
            && !keeps(repository.known().ok().map(|repository| repository.map(|repository| &repository.tags)))
        {
            aws.repository_name = namespace.to_owned();
            *repository = account.aws.repository(namespace).await.into();
        }
    }
}
