//! Requirements on any cluster. `bh` checks these shared installs and never changes them.

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde_json::Value;

use super::{Requirement, eks};
use crate::operator::image::Reference;
use crate::operator::settings::SHARED_KERNEL_CONSENT;
use crate::operator::target::Target;
use crate::operator::ui::Failure;
use crate::operator::untyped::pods;
use crate::shared::kube::{Kube, Select};
use crate::shared::text::join;
use crate::shared::untyped::{Object, kinds};

const CONTROLLER: &str = "agent-sandbox-controller";
const OLDEST: [u64; 3] = [1, 0, 10];
const INSTALL: &str = "kubectl apply --server-side -f https://github.com/kubernetes-sigs/agent-sandbox/releases/download/v1.0.10/sandbox-with-extensions.yaml";

pub async fn requirements(target: &Target) -> Vec<Requirement> {
    let answering = async {
        let kube = target.kube()?;
        kube.get(kinds::NAMESPACE, "", target.namespace()).await?;
        anyhow::Ok(kube)
    };
    let kube = match answering.await {
        Ok(kube) => kube,
        Err(error) if target.account.is_some() && error.to_string().contains("(HTTP 401)") => {
            let fix = "the cluster does not know your AWS identity: have an access entry made for it with `aws eks create-access-entry`, and AmazonEKSClusterAdminPolicy associated";
            return vec![Requirement::new("cluster", Err(Failure::of(&error).hint(fix).into()))];
        }
        Err(error) => return vec![Requirement::new("cluster", Err(error))],
    };
    let (runtime, crds, controller, on_eks) =
        tokio::join!(runtime_class(target, kube), crds(kube), controller(kube), eks::in_cluster(target, kube));
    let mut requirements = vec![
        Requirement::new("cluster", Ok("it answers".into())),
        runtime,
        Requirement::new("crds", crds),
        Requirement::new("controller", controller),
    ];
    requirements.extend(on_eks);
    requirements
}

async fn runtime_class(target: &Target, kube: &Kube) -> Requirement {
    let Some(name) = &target.settings.hands.runtime_class else {
        return Requirement::warning(
            "runtime-class",
            "the hands share the node's kernel, as SHARED_KERNEL allows".into(),
            "install gVisor or Kata, and set RUNTIME_CLASS",
        );
    };
    let check = async {
        let classes = kube.list(kinds::RUNTIME_CLASS, "", Select::All).await?;
        let fix = match target.account.as_ref().and_then(|account| account.cluster.present()) {
            Some(cluster) => format!(
                "Nitro sandboxes need EKS Auto Mode 1.36 or later, and this cluster runs {}; or set RUNTIME_CLASS to a gVisor or Kata class",
                cluster.version
            ),
            None => format!(
                "set RUNTIME_CLASS to a gVisor or Kata class, or accept the risk with SHARED_KERNEL={SHARED_KERNEL_CONSENT}"
            ),
        };
        match classes.iter().find(|class| class.name() == name).map(|class| class.text("/handler")) {
            Some(handler @ ("runc" | "crun")) => bail!(
                Failure::failed(format!("{name} has the handler {handler}, which shares the node's kernel")).hint(fix)
            ),
            Some(handler) => Ok(format!("{name} (handler {handler})")),
            None if classes.is_empty() => {
                bail!(Failure::failed(format!("there is no RuntimeClass {name}, nor any other")).hint(fix))
            }
            None => bail!(
                Failure::failed(format!(
                    "there is no RuntimeClass {name}, only {}",
                    join(classes.iter().map(Object::name))
                ))
                .hint(fix)
            ),
        }
    };
    Requirement::new("runtime-class", check.await)
}

async fn crds(kube: &Kube) -> Result<String> {
    let needed = [kinds::SANDBOX, kinds::TEMPLATE, kinds::POOL, kinds::CLAIM];
    let found = try_join_all(needed.map(|kind| kube.has_crd(kind))).await?;
    let missing = join(needed.iter().zip(found).filter(|(_, found)| !found).map(|(kind, _)| kind.crd_name()));
    if !missing.is_empty() {
        bail!(Failure::failed(format!("missing: {missing}")).hint(INSTALL));
    }
    Ok("agent-sandbox's four are installed".into())
}

async fn controller(kube: &Kube) -> Result<String> {
    // Helm lets it live in any namespace.
    match kube
        .list(kinds::DEPLOYMENT, "", Select::Name(CONTROLLER))
        .await?
        .iter()
        .max_by_key(|deployment| deployment.holds("Available"))
    {
        Some(deployment) => judge_controller(deployment),
        None => bail!(Failure::failed(format!("there is no Deployment {CONTROLLER}")).hint(INSTALL)),
    }
}

/// Whether a release is new enough. A pre-release comes before its release.
fn is_supported(tag: &str) -> Option<bool> {
    let (numbers, prerelease) = tag
        .trim_start_matches('v')
        .split_once('-')
        .map_or((tag.trim_start_matches('v'), false), |(numbers, _)| (numbers, true));
    let numbers: [u64; 3] =
        numbers.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(numbers > OLDEST || (numbers == OLDEST && !prerelease))
}

/// A Go boolean flag, where the last mention counts.
pub fn flag_is_on<'a>(words: impl IntoIterator<Item = &'a str>, name: &str) -> bool {
    let value = |word: &'a str| {
        word.strip_prefix('-')?
            .trim_start_matches('-')
            .strip_prefix(name)
            .filter(|rest| rest.is_empty() || rest.starts_with('='))
    };
    words
        .into_iter()
        .filter_map(value)
        .last()
        .is_some_and(|value| matches!(value.to_lowercase().as_str(), "" | "=true" | "=t" | "=1"))
}

fn judge_controller(deployment: &Value) -> Result<String> {
    let containers = deployment.items("/spec/template/spec/containers");
    let container = containers
        .iter()
        .find(|container| container["name"] == CONTROLLER)
        .or(containers.first())
        .unwrap_or(&Value::Null);
    let image = container.text("/image");
    let version = Reference::parse(image)
        .tag
        .and_then(is_supported)
        .or_else(|| deployment.label("app.kubernetes.io/version").and_then(is_supported));
    let available =
        deployment.holds("Available") && deployment["status"]["availableReplicas"].as_u64().unwrap_or(0) > 0;
    let problems = [
        (
            !available,
            "it is not Available".to_owned(),
            format!("kubectl -n {} describe deploy/{CONTROLLER}", deployment.namespace()),
        ),
        (
            !flag_is_on(pods::command_line(container), "extensions"),
            "its extensions are off".into(),
            "run it with --extensions=true".into(),
        ),
        (version == Some(false), format!("{image} is older than v1.0.10"), INSTALL.into()),
    ];
    let (problems, fixes): (Vec<String>, Vec<String>) =
        problems.into_iter().filter_map(|(applies, problem, fix)| applies.then_some((problem, fix))).unzip();
    match version {
        _ if !problems.is_empty() => bail!(Failure::failed(problems.join("; ")).hint(fixes.join("; "))),
        None => bail!(
            Failure::undetermined(format!("{image} does not tell its version"))
                .hint("name the image as tag@digest, or label the Deployment app.kubernetes.io/version")
        ),
        Some(_) => Ok(image.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(image: &str, args: &[&str]) -> Result<String> {
        judge_controller(&json!({
            "spec": {"template": {"spec": {"containers": [{"name": CONTROLLER, "image": image, "args": args}]}}},
            "status": {"availableReplicas": 1, "conditions": [{"type": "Available", "status": "True"}]},
        }))
    }

    #[test]
    fn versions_compare_as_numbers() {
        for image in ["r:5000/c:v1.0.10", "c:v1.0.10@sha256:00", "c:1.1.0", "c:v1.0.100", "c:v2.0.0-rc1"] {
            assert!(judge(image, &["--extensions"]).is_ok(), "{image}");
        }
        for image in ["c:v1.0.9", "c:v0.10.10", "c:v1.0.10-rc1", "c:latest", "c@sha256:00"] {
            assert!(judge(image, &["--extensions"]).is_err(), "{image}");
        }
    }

    #[test]
    fn the_extensions_flag_counts_by_its_value() {
        assert!(judge("c:v1.0.13", &["-extensions=true"]).is_ok());
        for args in [&["--extensions=false"][..], &["--extensions", "--extensions=false"], &["--extensions-x"], &[]] {
            assert!(judge("c:v1.0.13", args).is_err(), "{args:?}");
        }
    }
}
