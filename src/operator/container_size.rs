//! Sizes the containers that have no setting, so that they fit the namespace's LimitRanges.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::operator::quantity::{amount, rounded_up};

/// What a container asks for where no LimitRange objects.
struct Wish {
    resource: &'static str,
    request: &'static str,
    limit: &'static str,
}

const PROBE: [Wish; 2] = [
    Wish { resource: "cpu", request: "1m", limit: "500m" },
    Wish { resource: "memory", request: "16Mi", limit: "256Mi" },
];
const INPUT: [Wish; 2] = [
    Wish { resource: "cpu", request: "1m", limit: "100m" },
    Wish { resource: "memory", request: "8Mi", limit: "32Mi" },
];

type Bounds = Option<BTreeMap<String, Quantity>>;

/// The pod has one container, so the bounds of a pod and of a container come to the same.
pub fn of_probe(ranges: &[LimitRange]) -> ResourceRequirements {
    fit(PROBE, &items(ranges).collect::<Vec<_>>())
}

/// The size of the container that fills a sandbox's `/input`.
pub fn of_input(ranges: &[LimitRange]) -> ResourceRequirements {
    fit(INPUT, &items(ranges).filter(|item| item.type_ == "Container").collect::<Vec<_>>())
}

fn items(ranges: &[LimitRange]) -> impl Iterator<Item = &LimitRangeItem> {
    ranges.iter().flat_map(|range| &range.spec).flat_map(|spec| &spec.limits)
}

fn fit(wishes: [Wish; 2], items: &[&LimitRangeItem]) -> ResourceRequirements {
    let mut requests = BTreeMap::new();
    let mut limits = BTreeMap::new();
    for Wish { resource, request, limit } in wishes {
        let bounds = |field: fn(&LimitRangeItem) -> &Bounds| {
            items.iter().filter_map(move |item| field(item).as_ref()?.get(resource))
        };
        let mut request = Quantity(request.into());
        let mut limit = Quantity(limit.into());
        for max in bounds(|item| &item.max) {
            limit = smaller(limit, max.clone());
        }
        for min in bounds(|item| &item.min) {
            request = larger(request, min.clone());
            limit = larger(limit, min.clone());
        }
        for ratio in bounds(|item| &item.max_limit_request_ratio) {
            request = larger(request, rounded_up(resource, amount(&limit) / amount(ratio)));
        }
        requests.insert(resource.to_owned(), smaller(request, limit.clone()));
        limits.insert(resource.to_owned(), limit);
    }
    ResourceRequirements { requests: Some(requests), limits: Some(limits), ..ResourceRequirements::default() }
}

pub fn smaller(a: Quantity, b: Quantity) -> Quantity {
    if amount(&b) < amount(&a) { b } else { a }
}

fn larger(a: Quantity, b: Quantity) -> Quantity {
    if amount(&b) > amount(&a) { b } else { a }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn under(mut item: Value) -> Value {
        item["type"] = json!("Container");
        json!(of_probe(&[serde_json::from_value(json!({"spec": {"limits": [item]}})).unwrap()]))
    }

    #[test]
    fn a_probe_pod_keeps_to_the_least_the_most_and_the_ratio() {
        let sized = |cpu: [&str; 2], memory: [&str; 2]| json!({"requests": {"cpu": cpu[0], "memory": memory[0]}, "limits": {"cpu": cpu[1], "memory": memory[1]}});
        assert_eq!(under(json!({})), sized(["1m", "500m"], ["16Mi", "256Mi"]));
        assert_eq!(under(json!({"min": {"cpu": "50m", "memory": "1Gi"}})), sized(["50m", "500m"], ["1Gi", "1Gi"]));
        let strict = json!({"max": {"memory": "100M"}, "maxLimitRequestRatio": {"cpu": "3", "memory": "1"}});
        assert_eq!(under(strict), sized(["167m", "500m"], ["100M", "100M"]));
    }
}
