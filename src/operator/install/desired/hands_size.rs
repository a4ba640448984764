//! Shares a sandbox's limits between the container of the commands and the one that fills `/input`.
//!
//! A sandbox runtime holds the whole pod to the sum of its containers' limits, and a quota counts that sum too. So the
//! second container's limits come out of those that the operator has set.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::LimitRange;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Serialize;

use crate::operator::container_size::{self, smaller};
use crate::operator::quantity::{amount, rounded_up};
use crate::operator::settings::HandsSettings;

/// The commands give up no more than this share of a limit. With a limit that is smaller still, the pod grows instead.
const MAX_SHARE: f64 = 0.25;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Resources {
    requests: BTreeMap<String, Quantity>,
    limits: BTreeMap<String, Quantity>,
}

pub(super) struct HandsSize {
    /// The size as the settings give it, which is that of the init container.
    pub pod: Resources,
    pub hands: Resources,
    pub input: Option<Resources>,
}

impl HandsSize {
    pub fn new(settings: &HandsSettings, ranges: &[LimitRange]) -> Self {
        let entry = |resource: &str, size: &str| (resource.to_owned(), Quantity(size.to_owned()));
        let requests = [entry("cpu", settings.cpu.request.as_str()), entry("memory", settings.memory.request.as_str())];
        let mut limits = BTreeMap::from([entry("memory", settings.memory.limit.as_str())]);
        limits.extend(settings.cpu.limit.as_ref().map(|limit| entry("cpu", limit.as_str())));
        let pod = Resources { requests: requests.into(), limits };
        if settings.input.is_none() {
            return Self { hands: pod.clone(), pod, input: None };
        }

        let fitted = container_size::of_input(ranges);
        let mut input =
            Resources { requests: fitted.requests.unwrap_or_default(), limits: fitted.limits.unwrap_or_default() };
        input.limits.retain(|resource, _| pod.limits.contains_key(resource));
        if settings.is_nitro {
            // A Nitro sandbox boots with the sum of its requests, and never grows.
            input.requests.insert("memory".into(), input.limits["memory"].clone());
        }
        Self { hands: pod.without(&input), pod, input: Some(input) }
    }
}

impl Resources {
    fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        for (resource, share) in &other.limits {
            let whole = amount(&self.limits[resource]);
            if amount(share) <= whole * MAX_SHARE {
                let limit = rounded_up(resource, whole - amount(share));
                rest.requests.insert(resource.clone(), smaller(self.requests[resource].clone(), limit.clone()));
                rest.limits.insert(resource.clone(), limit);
            }
        }
        rest
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::operator::install::fixtures;

    /// The requests and the limits of the commands' container, and then those of the input's.
    fn sizes(env: &str, ranges: &[LimitRange]) -> Value {
        let size = HandsSize::new(&fixtures::settings(env).hands, ranges);
        json!([size.hands, size.input])
    }

    fn size(cpu: [&str; 2], memory: [&str; 2]) -> Value {
        json!({"requests": {"cpu": cpu[0], "memory": memory[0]}, "limits": {"cpu": cpu[1], "memory": memory[1]}})
    }

    #[test]
    fn the_containers_limits_add_up_to_the_sandboxs() {
        let gvisor = sizes("RUNTIME_CLASS=gvisor\nHANDS_MEMORY=1Gi\nHANDS_MEMORY_LIMIT=2Gi", &[]);
        assert_eq!(gvisor, json!([size(["250m", "1900m"], ["1Gi", "2016Mi"]), size(["1m", "100m"], ["8Mi", "32Mi"])]));
        let nitro = sizes("", &[]);
        assert_eq!(nitro, json!([size(["250m", "1900m"], ["992Mi", "992Mi"]), size(["1m", "100m"], ["32Mi", "32Mi"])]));
        assert_eq!(sizes("HANDS_INPUT_SIZE=none", &[]), json!([size(["250m", "2"], ["1Gi", "1Gi"]), null]));
    }

    #[test]
    fn a_share_that_a_limit_range_makes_large_is_not_taken_from_the_commands() {
        let range = json!({"spec": {"limits": [{"type": "Container", "min": {"cpu": "200m", "memory": "512Mi"}}]}});
        let sized = sizes("", &[serde_json::from_value(range).unwrap()]);
        assert_eq!(sized, json!([size(["250m", "1800m"], ["1Gi", "1Gi"]), size(["200m", "200m"], ["512Mi", "512Mi"])]));
    }
}
