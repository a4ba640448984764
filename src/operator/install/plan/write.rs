//! One write that a step makes, as `--dry-run` names it.

use kube::api::ApiResource;
use serde::Serialize;

use crate::operator::install::resource::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Write {
    pub service: Service,
    /// The name of an AWS call, or one of `create`, `apply`, `patch`, `delete` and `push`.
    pub call: &'static str,
    /// In Kubernetes this is `plural/name`, or `plural/*` for objects that are known only at run time.
    pub object: String,
    /// What the write is for, where the step's action does not say that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Kubernetes,
    Iam,
    Eks,
    Ecr,
    Registry,
}

impl Write {
    pub fn new(service: Service, call: &'static str, object: &str) -> Self {
        Self { service, call, object: object.into(), note: None }
    }

    pub fn object(call: &'static str, id: &ObjectId) -> Self {
        Self::new(Service::Kubernetes, call, &format!("{}/{}", id.kind.plural, id.name))
    }

    /// A write to any number of objects that are known only at run time. `note` says which.
    pub fn each(call: &'static str, kind: &ApiResource, note: &'static str) -> Self {
        Self::new(Service::Kubernetes, call, &format!("{}/*", kind.plural)).with_note(note)
    }

    pub fn with_note(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }
}
