//! Checks that something would provide the volumes that `HANDS_STORAGE` asks for.

use crate::operator::install::storage::{Storage, UNATTACHABLE_FIX};
use crate::operator::target::Target;
use crate::operator::ui::{Failure, Requirement};
use crate::shared::kube::Kube;
use crate::shared::text::causes;

const ID: &str = "storage-class";

/// Hands without a volume have no such requirement.
pub async fn check(target: &Target, kube: &Kube) -> Option<Requirement> {
    if !target.settings.uses_volumes() {
        return None;
    }
    let requirement = match Storage::read(target, kube).await {
        Ok(Storage::Provided(detail)) => Requirement::new(ID, Ok(detail)),
        Ok(Storage::Unattachable(problem)) => Requirement::warning(ID, &problem, UNATTACHABLE_FIX),
        Ok(Storage::Missing { problem, .. }) => {
            let fix =
                if target.is_auto_mode() { "bh prepare" } else { "set HANDS_STORAGE_CLASS to a class that exists" };
            Requirement::new(ID, Err(Failure::failed(problem).hint(fix).into()))
        }
        // Setup itself needs no right to read storage, so a failed read does not stop it.
        Err(error) => Requirement::warning(ID, &causes(&error), "make sure yourself that the StorageClass exists"),
    };
    Some(requirement)
}
