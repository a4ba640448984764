//! The catalogue of checks, with one file for each group.

mod audit;
mod brain;
mod credentials;
mod denial;
mod egress;
mod fixes;
mod hands;
mod http;
mod iam;
mod isolation;
mod kernel;
mod model;
mod network;
mod network_policies;
mod pod_spec;
mod policy;
mod policy_objects;
mod rbac;
mod rbac_bindings;
mod sessions;
mod token;

use super::check::Check;

/// Every check, in the order of the reports.
pub fn catalogue() -> impl Iterator<Item = &'static Check> {
    let groups = [
        brain::CHECKS,
        hands::CHECKS,
        isolation::CHECKS,
        network::CHECKS,
        token::CHECKS,
        credentials::CHECKS,
        iam::CHECKS,
        rbac::CHECKS,
        sessions::CHECKS,
        policy::CHECKS,
        http::CHECKS,
        audit::CHECKS,
        egress::CHECKS,
        model::CHECKS,
    ];
    groups.into_iter().flatten()
}
