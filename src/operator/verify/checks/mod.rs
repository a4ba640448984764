//! The catalogue of checks, with one file for each group.

mod access_entries;
mod agents;
mod audit;
mod brain;
mod credentials;
mod denial;
mod egress;
mod fixes;
mod foreign_policies;
mod gateway;
mod hands;
mod http;
mod iam;
mod input;
mod insiders;
mod isolation;
mod kernel;
mod limits;
mod mcp_servers;
mod model;
mod mounts;
mod network;
mod network_policies;
mod node;
mod node_ports;
mod pod_spec;
mod policy;
mod policy_objects;
mod rbac;
mod rbac_bindings;
mod role_destinations;
mod roles;
mod runs;
mod sessions;
mod token;

use super::check::Check;

/// Every check, in the order of the reports.
pub fn catalogue() -> impl Iterator<Item = &'static Check> {
    let groups = [
        brain::CHECKS,
        hands::CHECKS,
        isolation::CHECKS,
        limits::CHECKS,
        network::CHECKS,
        token::CHECKS,
        credentials::CHECKS,
        iam::CHECKS,
        rbac::CHECKS,
        sessions::CHECKS,
        policy::CHECKS,
        http::CHECKS,
        gateway::CHECKS,
        roles::CHECKS,
        mcp_servers::CHECKS,
        agents::CHECKS,
        runs::CHECKS,
        audit::CHECKS,
        egress::CHECKS,
        model::CHECKS,
    ];
    groups.into_iter().flatten()
}
