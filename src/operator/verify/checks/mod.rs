//! The catalogue: one file for each group.

use super::check::Check;

/// `check!(id, needs, probe, claim, fix)`
macro_rules! check {
    ($id:literal, $needs:ident, $probe:expr, $claim:literal, $fix:expr) => {
        $crate::operator::verify::check::Check {
            id: $id,
            claim: $claim,
            fix: $fix,
            needs: $crate::operator::verify::check::Needs::$needs,
            probe: |scene, evidence| Box::pin($probe(scene, evidence)),
        }
    };
}

mod audit;
mod brain;
mod credentials;
mod egress;
mod hands;
mod http;
mod iam;
mod isolation;
mod model;
mod network;
mod network_policies;
mod policy;
mod rbac;
mod sessions;
mod token;

const REPAIR: &str = "Run `bh setup`, which restores what it owns.";
const SAME_SETTINGS: &str = "Run `bh setup` and `bh verify` with the same settings.";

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
