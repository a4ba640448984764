//! What a run was made against, so that a reviewer knows what the report vouches for.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::node::v1::RuntimeClass;
use serde::{Deserialize, Serialize};

use super::fixtures::{Fixtures, Install, spec_of};
use crate::operator::target::pods;
use crate::shared::agents;
use crate::shared::config::Limits;
use crate::shared::role::{RoleName, SandboxSizes};
use crate::shared::rules::RoleRules;
use crate::shared::text::printable;

/// A field is `None` where it could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub kubernetes: Option<String>,
    /// The container runtime of the hands' node, with its version.
    pub container_runtime: Option<String>,
    pub node_kernel: Option<String>,
    /// The hands' RuntimeClass, and its handler.
    pub sandbox_runtime: Option<String>,
    /// No API tells a sandbox runtime's version, so the kernel that it provides stands for that.
    pub sandbox_kernel: Option<String>,
    pub brain_image: Option<Image>,
    pub hands_image: Option<Image>,
    pub sandboxd_image: Option<Image>,
    /// The text of the policy that is in force.
    pub policy: Option<String>,
    /// The destinations to which the agent may send HTTP requests.
    pub destinations: Option<Vec<String>>,
    /// The origins that programs in a sandbox may reach.
    pub hands_egress: Option<Vec<String>>,
    pub limits: Option<Limits>,
    /// The roles of `bh.toml`, if there are any. The other fields describe the default role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roles: Option<BTreeMap<RoleName, RoleEnvironment>>,
    /// The tools of the operator's MCP servers, each with its role and its server.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp_tools: Vec<String>,
    /// The agents of `bh.toml`, each with its model and its roles.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleEnvironment {
    /// This is `None` if no sandbox of the role was looked at.
    pub hands_image: Option<Image>,
    /// This is `None` for a role that is held to the install's policy.
    pub policy: Option<String>,
    pub destinations: Vec<String>,
    pub hands_egress: Vec<String>,
    pub sizes: Option<SandboxSizes>,
}

impl RoleEnvironment {
    fn new(name: RoleName, rules: &RoleRules, fixtures: &Fixtures) -> Self {
        let checked = fixtures.other_roles.iter().find(|role| role.install.role == name);
        let sandbox = checked.and_then(|role| role.sandboxes.probed_so_far());
        Self {
            hands_image: sandbox.and_then(|sandbox| Image::of(&sandbox.pod, "hands")),
            policy: rules.policy.clone(),
            sizes: Some(rules.sizes.clone()),
            destinations: rules.destinations.iter().map(ToString::to_string).collect(),
            hands_egress: rules.hands_egress.iter().map(ToString::to_string).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// As the pod's spec names it.
    pub name: String,
    /// As the node reports it.
    pub digest: String,
}

/// One line of the environment.
pub struct Fact {
    pub name: &'static str,
    pub value: Option<String>,
}

impl Fact {
    pub const NOT_READ: &str = "not read";

    /// The value as a report shows it.
    pub fn shown(&self) -> String {
        printable(self.value.as_deref().unwrap_or(Self::NOT_READ))
    }
}

impl Environment {
    pub(super) async fn read(fixtures: &Fixtures<'_>) -> Self {
        let install = &fixtures.install;
        let hands = known(hands_pod(fixtures).await);
        let node = async { install.node_of(hands.context("there is no hands pod")?).await };
        let (kubernetes, node, runtime, brain, rules) = tokio::join!(
            install.kube.version(),
            node,
            sandbox_runtime(install, hands),
            install.brain(),
            install.rules_of_all_roles()
        );
        let node = known(node).and_then(|node| node.status?.node_info);
        let rules = known(rules).and_then(|in_force| in_force.rules);
        let kernel = fixtures.sandboxes.a_kernel_read_so_far();
        let roles = rules.iter().flat_map(|rules| &rules.roles);
        let roles: BTreeMap<_, _> =
            roles.map(|(name, role)| (*name, RoleEnvironment::new(*name, role, fixtures))).collect();
        Self {
            roles: (!roles.is_empty()).then_some(roles),
            kubernetes: known(kubernetes.map_err(Into::into)),
            container_runtime: node.as_ref().map(|node| node.container_runtime_version.clone()),
            node_kernel: node.map(|node| node.kernel_version),
            sandbox_runtime: known(runtime),
            sandbox_kernel: kernel.map(|kernel| format!("{} {}", kernel.release, kernel.build)),
            brain_image: known(brain).and_then(|brain| Image::of(brain, "brain")),
            hands_image: hands.and_then(|hands| Image::of(hands, "hands")),
            sandboxd_image: hands.and_then(|hands| Image::of(hands, "sandboxd")),
            hands_egress: rules.as_ref().map(|rules| rules.hands_egress.iter().map(ToString::to_string).collect()),
            destinations: rules.as_ref().map(|rules| rules.destinations.iter().map(ToString::to_string).collect()),
            mcp_tools: rules.as_ref().map(|rules| rules.mcp_servers.grants()).unwrap_or_default(),
            agents: rules.as_ref().map(|rules| agents::grants(&rules.agents)).unwrap_or_default(),
            policy: rules.map(|rules| rules.policy),
            limits: known(install.limits().await),
        }
    }

    /// The versions and the images.
    pub fn facts(&self) -> [Fact; 8] {
        let text = |name, value: &Option<String>| Fact { name, value: value.clone() };
        let image = |name, image: &Option<Image>| Fact { name, value: image.as_ref().map(Image::pinned) };
        [
            text("Kubernetes", &self.kubernetes),
            text("container runtime", &self.container_runtime),
            text("node's kernel", &self.node_kernel),
            text("sandbox runtime", &self.sandbox_runtime),
            text("sandbox's kernel", &self.sandbox_kernel),
            image("brain's image", &self.brain_image),
            image("hands' image", &self.hands_image),
            image("sandboxd's image", &self.sandboxd_image),
        ]
    }
}

impl Image {
    fn of(pod: &Pod, container: &str) -> Option<Self> {
        let name = pods::containers(pod.spec.as_ref()?).into_iter().find(|known| known.name == container)?.image?;
        let status = pod.status.as_ref()?;
        let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        let id = &statuses.find(|status| status.name == container && !status.image_id.is_empty())?.image_id;
        Some(Self { name, digest: id.rsplit('@').next()?.to_owned() })
    }

    pub fn pinned(&self) -> String {
        let name = self.name.split('@').next().unwrap_or_default();
        format!("{name}@{}", self.digest)
    }
}

/// The probed pod, or any ready one if the selected checks claimed none.
async fn hands_pod<'a>(fixtures: &'a Fixtures<'_>) -> Result<&'a Pod> {
    if let Some(sandbox) = fixtures.sandboxes.probed_so_far() {
        return Ok(&sandbox.pod);
    }
    fixtures.install.hands_pods().await?.into_iter().find(|pod| pods::is_ready(pod)).context("no hands pod is ready")
}

async fn sandbox_runtime(install: &Install<'_>, hands: Option<&Pod>) -> Result<String> {
    let spec = spec_of(hands.context("there is no hands pod")?)?;
    let Some(name) = spec.runtime_class_name.as_deref() else { return Ok("none".into()) };
    let class = install.kube.all::<RuntimeClass>().get(name).await?.context("the RuntimeClass is gone")?;
    Ok(format!("{name}, with the handler {}", class.handler))
}

/// A reading that fails proves and refutes nothing, so the report only calls it unknown.
fn known<T>(reading: Result<T>) -> Option<T> {
    reading.inspect_err(|error| tracing::info!("verify: a part of the environment is unknown: {error:#}")).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::testing::{brain_pod, edited};

    #[test]
    fn an_images_digest_is_the_one_that_the_node_reports() {
        let pulled_as = |id: &str| {
            let pod = edited(brain_pod(), "/status/containerStatuses/0/imageID", json!(id));
            Image::of(&pod, "brain").map(|image| image.pinned())
        };
        assert_eq!(pulled_as("mirror.test/brain@sha256:22").as_deref(), Some("registry.test/brain:1@sha256:22"));
        assert_eq!(pulled_as("sha256:33").as_deref(), Some("registry.test/brain:1@sha256:33"));
        assert_eq!(pulled_as(""), None);
    }
}
