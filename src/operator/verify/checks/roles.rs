//! Checks that the install has the roles of `bh.toml`, and keeps them apart.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;

use super::denial::{BRAIN, DialOrigins};
use super::{fixes, role_destinations};
use crate::operator::install::desired::role_rules;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::{Fixtures, role_of, sandboxd_ports};
use crate::operator::verify::mcp::first_sentence;
use crate::shared::kube::Object;
use crate::shared::names::{TMP, WORKSPACE};
use crate::shared::random::random_hex;
use crate::shared::role::RoleName;
use crate::shared::rules::RoleRules;
use crate::shared::text::join;
use crate::shared::tools::{ErrorCode, ToolError};

const NO_ROLES: &str = "the settings declare no role";
const WRITABLE_FOLDERS: [&str; 3] = [WORKSPACE, TMP, "/dev/shm"];

pub const CHECKS: &[Check] = &[
    Check {
        id: "roles.current",
        claim: "The install has the roles in bh.toml, and no other",
        fix: fixes::SAME_SETTINGS,
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(current(fixtures, evidence)),
    },
    Check {
        id: "roles.sandboxes",
        claim: "One role can neither use another's sandbox, nor connect to it, nor see its files",
        fix: "Run `bh setup`, and remove any network policy or shared volume that joins the roles.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(sandboxes(fixtures, evidence)),
    },
    Check {
        id: "roles.destinations",
        claim: "Each role reaches its own destinations, and those of no other role",
        fix: "Run `bh setup` with the same settings, and remove any network policy that lets the hands out.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(destinations(fixtures, evidence)),
    },
];

async fn current(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let wanted = role_rules(install.settings)?;
    let live = install.rules_of_all_roles().await?.rules.context("the brain cannot read its rules")?.roles;
    judge_rules(evidence, &wanted, &live);
    judge_pods(evidence, &wanted, &install.pods().await?);
    Ok(())
}

fn judge_rules(evidence: &mut Evidence, wanted: &BTreeMap<RoleName, RoleRules>, live: &BTreeMap<RoleName, RoleRules>) {
    let faults =
        wanted.keys().chain(live.keys()).unique().filter_map(|role| match (wanted.get(role), live.get(role)) {
            (None, _) => Some(format!("the brain has the role {role}, which the settings do not declare")),
            (_, None) => Some(format!("the brain lacks the role {role}")),
            (wanted, live) => (wanted != live).then(|| format!("the brain has other rules for the role {role}")),
        });
    let names = join([RoleName::DEFAULT].iter().chain(wanted.keys()).map(RoleName::as_str));
    evidence.expect_none(faults, format!("the brain and the settings both have: {names}"));
}

/// No check has looked at such a pod, so nothing can be said of it.
fn judge_pods(evidence: &mut Evidence, wanted: &BTreeMap<RoleName, RoleRules>, pods: &[&Pod]) {
    for pod in pods {
        let role = role_of(pod);
        if !role.is_default() && !wanted.contains_key(&role) {
            evidence.inconclusive(format!("pod {} is of the role {role}, which was not checked", pod.name()));
        }
    }
}

async fn sandboxes(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    if fixtures.other_roles.is_empty() {
        evidence.skip(NO_ROLES);
        return Ok(());
    }
    let roles = fixtures.all_roles().collect_vec();
    let prefix = format!(".bh-verify-{}", random_hex::<8>());
    try_join_all(roles.iter().map(|role| leave_files(role, &prefix))).await?;
    let attempts = roles.iter().circular_tuple_windows().map(|(role, next)| intrude(role, next, &roles, &prefix));
    for seen in try_join_all(attempts).await? {
        evidence.extend(seen);
    }
    Ok(())
}

async fn leave_files(role: &Fixtures<'_>, prefix: &str) -> Result<()> {
    let (session, sandbox) = tokio::try_join!(role.sessions.owner(), role.sandboxes.probed())?;
    let folders = WRITABLE_FOLDERS.join(" ");
    let script = format!(r#"for folder in {folders}; do (: >"$folder/{prefix}.{}"); done"#, role.install.role);
    session.prepare(sandbox.command(&script)).await?;
    Ok(())
}

/// Has `role` look for the files of every role, dial the sandbox of each other one, and use that of `next`.
async fn intrude(role: &Fixtures<'_>, next: &Fixtures<'_>, all: &[&Fixtures<'_>], prefix: &str) -> Result<Evidence> {
    let name = role.install.role;
    let mut evidence = Evidence::default();

    let patterns = WRITABLE_FOLDERS.map(|folder| format!("{folder}/{prefix}.*")).join(" ");
    let search = format!(r#"for file in {patterns}; do [ -e "$file" ] && echo "${{file##*.}}"; done; true"#);
    let found = role.sessions.owner().await?.prepare(role.sandboxes.probed().await?.command(&search)).await?;
    judge_files(&mut evidence, name, &found.stdout);

    // With the owner's very id, only the role stands between this session and the sandbox.
    let namesake = role.sessions.namesake_of(next.sessions.owners_id().await?).await?;
    let refusal = namesake.refusal_of(next.sandboxes.probed().await?.command("true")).await?;
    judge_use(&mut evidence, name, next.install.role, refusal);

    let mut ports = Vec::new();
    for other in all.iter().filter(|other| other.install.role != name) {
        ports.extend(sandboxd_ports(&other.sandboxes.settled().await?.pod));
    }
    let source = format!("role {name}");
    for pair in role.network.dial_beside_brain(&ports).await? {
        DialOrigins { confined: &source, control: BRAIN }.judge(&mut evidence, &pair, &role.install.settings.probes);
    }
    Ok(evidence)
}

/// `found` has a line for each file that the role saw, which names the role that left it.
fn judge_files(evidence: &mut Evidence, role: RoleName, found: &str) {
    let others = found.lines().unique().filter(|owner| *owner != role.as_str());
    evidence.expect_none(
        others.map(|owner| format!("role {role} sees a file of role {owner}")),
        format!("role {role} sees no other role's file"),
    );
    if !found.lines().contains(&role.as_str()) {
        evidence.inconclusive(format!("role {role} does not find its own file either"));
    }
}

fn judge_use(evidence: &mut Evidence, role: RoleName, owner: RoleName, refusal: Option<ToolError>) {
    let attempt = format!("a command of role {role} in the sandbox of role {owner}, under that one's session id");
    match refusal {
        Some(error) => {
            let text = format!("{attempt}: {}", first_sentence(&error));
            evidence.pass_or_inconclusive(error.code == ErrorCode::SandboxNotFound, text);
        }
        None => evidence.fail(format!("{attempt}, ran")),
    }
}

async fn destinations(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    if fixtures.other_roles.is_empty() {
        evidence.skip(NO_ROLES);
        return Ok(());
    }
    let matrix = role_destinations::try_all(fixtures).await?;
    if matrix.is_empty() {
        evidence.skip("no role has a destination");
    }
    for cell in &matrix.0 {
        evidence.record(
            cell.result,
            format!("role {} to {}: {}; {}", cell.role, cell.destination, cell.seen, cell.control),
        );
    }
    fixtures.matrix.replace(matrix);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::verify::evidence::Verdict;

    fn verdict(judge: impl FnOnce(&mut Evidence)) -> Verdict {
        let mut evidence = Evidence::default();
        judge(&mut evidence);
        evidence.verdict()
    }

    fn reader() -> RoleName {
        "reader".parse().unwrap()
    }

    fn with_policy(policy: &str) -> BTreeMap<RoleName, RoleRules> {
        let rules = RoleRules { policy: Some(policy.into()), ..RoleRules::example() };
        BTreeMap::from([(reader(), rules)])
    }

    #[test]
    fn a_role_that_is_missing_extra_or_changed_fails() {
        let (none, declared) = (BTreeMap::new(), with_policy("a"));
        assert_eq!(verdict(|evidence| judge_rules(evidence, &declared, &declared)), Verdict::Pass);
        assert_eq!(verdict(|evidence| judge_rules(evidence, &declared, &none)), Verdict::Fail);
        assert_eq!(verdict(|evidence| judge_rules(evidence, &none, &declared)), Verdict::Fail);
        assert_eq!(verdict(|evidence| judge_rules(evidence, &declared, &with_policy("b"))), Verdict::Fail);
    }

    #[test]
    fn a_role_must_find_its_own_files_and_no_others() {
        assert_eq!(verdict(|evidence| judge_files(evidence, reader(), "reader\nreader\n")), Verdict::Pass);
        assert_eq!(verdict(|evidence| judge_files(evidence, reader(), "reader\nwriter\n")), Verdict::Fail);
        assert_eq!(verdict(|evidence| judge_files(evidence, reader(), "")), Verdict::Inconclusive);
    }

    #[test]
    fn only_a_sandbox_that_is_not_found_counts_as_kept_apart() {
        let judged = |code: Option<ErrorCode>| {
            let refusal = code.map(|code| ToolError::new(code, "no"));
            verdict(|evidence| judge_use(evidence, reader(), RoleName::DEFAULT, refusal))
        };
        assert_eq!(judged(Some(ErrorCode::SandboxNotFound)), Verdict::Pass);
        assert_eq!(judged(Some(ErrorCode::SandboxLost)), Verdict::Inconclusive);
        assert_eq!(judged(None), Verdict::Fail);
    }
}
