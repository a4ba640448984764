//! Readings that apply to objects of many kinds.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// The metadata of any Kubernetes object.
pub trait Object: kube::Resource {
    /// Every object that `bh` reads or writes has a name.
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> Option<&str> {
        self.meta().uid.as_deref()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn created(&self) -> Option<Timestamp> {
        self.meta().creation_timestamp.as_ref().map(|time| time.0)
    }

    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether the object has the label of a `key=value` selector.
    fn is_selected_by(&self, selector: &str) -> bool {
        selector.split_once('=').is_some_and(|(key, value)| self.label(key) == Some(value))
    }
}

impl<K: kube::Resource> Object for K {}

/// An object whose status has conditions of the standard shape.
pub trait HasConditions: Object {
    fn conditions(&self) -> &[Condition];

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.type_ == kind)
    }

    fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(is_true) && !self.is_terminating()
    }
}

pub fn is_true(condition: &Condition) -> bool {
    condition.status == "True"
}
