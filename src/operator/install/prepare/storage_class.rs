//! Plans the StorageClass that Auto Mode lacks.

use anyhow::Result;
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::json;

use super::plan::{Operation, Part, Plan, Step};
use crate::operator::install::plan::Action;
use crate::operator::install::storage::{AUTO_MODE_PROVISIONER, Storage, UNATTACHABLE_FIX};
use crate::operator::target::Target;
use crate::operator::template::fill;
use crate::shared::kube::{Kube, Object};

const PART: Part = Part::StorageClass;
const MANIFEST: &str = include_str!("../../../../manifests/storage-class.yaml");
const DEFAULT_NAME: &str = "auto-ebs";

/// Only Auto Mode is known well enough to choose a class for. Elsewhere `doctor` says if one is missing.
pub async fn plan(target: &Target, kube: &Kube, plan: &mut Plan) -> Result<()> {
    let hands = &target.settings.hands;
    if !target.settings.uses_volumes() || !target.is_auto_mode() {
        return Ok(());
    }
    match (Storage::read(target, kube).await?, &hands.storage_class) {
        (Storage::Provided(detail), _) => plan.keep(PART, detail),
        (Storage::Unattachable(problem), _) => plan.skip(PART, problem, UNATTACHABLE_FIX),
        (Storage::Missing { .. }, Some(name)) => plan.steps.push(create(name, false)?),
        (Storage::Missing { problem, other_classes }, None) => {
            match other_classes.iter().find(|class| would_serve(class)) {
                // Whoever made that class chose not to make it the default.
                Some(class) => plan.skip(PART, problem, format!("set HANDS_STORAGE_CLASS={}", class.name())),
                None => {
                    plan.steps.push(create(DEFAULT_NAME, true)?);
                    plan.warnings.push(format!(
                    "{DEFAULT_NAME} becomes the default StorageClass, which every volume claim without a class then \
                     gets; with HANDS_STORAGE_CLASS set, it does not"
                ));
                }
            }
        }
    }
    Ok(())
}

fn would_serve(class: &StorageClass) -> bool {
    class.provisioner == AUTO_MODE_PROVISIONER || class.name() == DEFAULT_NAME
}

fn create(name: &str, is_default: bool) -> Result<Step> {
    let class = fill(MANIFEST, &json!({"name": name, "is_default": is_default.to_string()}));
    Ok(Step {
        part: PART,
        action: Action::Create,
        object: format!("StorageClass {name}"),
        reason: "with encrypted gp3 volumes, for HANDS_STORAGE".into(),
        operation: Operation::CreateStorageClass(serde_json::from_value(class)?),
    })
}
