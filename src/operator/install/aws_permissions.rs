//! Finds what the operator's policy allows, and the caller is not allowed in AWS.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use super::operator_policy::{OperatorPolicy, Purpose, Statement};
use crate::operator::aws::{Decision, Identity, Question};
use crate::operator::install::profiles::Profiles;
use crate::operator::settings::Settings;
use crate::operator::target::{Account, install_id, tags};
use crate::operator::ui::{Failure, Requirement};
use crate::shared::text::join;

const INSTALL_ID: &str = "aws-permissions";
const OTHER_COMMANDS_ID: &str = "aws-permissions-other-commands";
const POLICY_FIX: &str = "have the policy from `bh render operator-policy` attached";

/// An action that the simulator did not allow.
struct Gap {
    action: String,
    purpose: Purpose,
    decision: Decision,
}

impl Gap {
    fn is_certain(&self) -> bool {
        matches!(self.decision, Decision::Denied | Decision::DeniedWithoutBoundary)
    }
}

/// One requirement for the rights that the install needs, and a warning if only other commands lack any.
pub async fn check(settings: &Settings, account: &Account, profiles: &Profiles) -> Vec<Requirement> {
    let gaps = match find_gaps(settings, account, profiles).await {
        Ok(gaps) => gaps,
        Err(error) => {
            let fix = "allow yourself iam:SimulatePrincipalPolicy, which setup does not need, and iam:GetRole on \
                       your own role; or compare with `bh render operator-policy`";
            return vec![Requirement::new(INSTALL_ID, Err(Failure::undetermined(error).hint(fix).into()))];
        }
    };
    if gaps.is_empty() {
        let detail = "IAM's simulator allows you all that `bh render operator-policy` lists";
        return vec![Requirement::new(INSTALL_ID, Ok(detail.into()))];
    }
    let (of_install, of_others): (Vec<Gap>, Vec<Gap>) =
        gaps.into_iter().partition(|gap| gap.purpose == Purpose::Install);
    let mut requirements = vec![judge_install(&of_install)];
    if !of_others.is_empty() {
        requirements.push(warn_of_other_commands(&of_others));
    }
    requirements
}

async fn find_gaps(settings: &Settings, account: &Account, profiles: &Profiles) -> Result<Vec<Gap>> {
    let caller = account.identity.clone()?;
    let policy = OperatorPolicy::new(settings, &caller, account.cluster()?, profiles);
    let mut purposes = Vec::new();
    let mut questions = Vec::new();
    for statement in &policy.statements {
        // An answer to any other question shows that the caller may use the simulator.
        if let Some(purpose) = statement.purpose(settings).filter(|purpose| *purpose != Purpose::Doctor) {
            purposes.push(purpose);
            questions.push(question(statement, purpose, settings, &caller));
        }
    }
    let mut gaps = Vec::new();
    for (purpose, answers) in purposes.into_iter().zip(account.aws.simulate(&caller, &questions).await?) {
        for answer in answers.into_iter().filter(|answer| answer.decision != Decision::Allowed) {
            gaps.push(Gap { action: answer.action, purpose, decision: answer.decision });
        }
    }
    Ok(gaps)
}

fn question<'a>(statement: &'a Statement, purpose: Purpose, settings: &'a Settings, caller: &Identity) -> Question<'a> {
    let is_for_iam = statement.actions.iter().all(|action| action.starts_with("iam:"));
    // A right that is tied to this install's tag must not pass for a right to the other installs.
    let install = if purpose.is_shared() { "another".to_owned() } else { install_id(settings) };
    Question {
        actions: statement.actions.iter().map(String::as_str).collect(),
        resource: statement.main_resource(),
        region: iam_region(caller).filter(|_| is_for_iam).unwrap_or(&settings.aws.region),
        boundary: settings.aws.boundary.as_deref(),
        passed_to: if purpose == Purpose::Prepare { "eks.amazonaws.com" } else { "pods.eks.amazonaws.com" },
        tags: tags(&install),
    }
}

/// IAM has one endpoint in each partition, and a policy sees its calls as made in that region.
fn iam_region(caller: &Identity) -> Option<&'static str> {
    match caller.partition() {
        "aws" => Some("us-east-1"),
        "aws-cn" => Some("cn-north-1"),
        "aws-us-gov" => Some("us-gov-west-1"),
        _ => None,
    }
}

fn judge_install(gaps: &[Gap]) -> Requirement {
    if gaps.is_empty() {
        return Requirement::new(INSTALL_ID, Ok("IAM's simulator allows you all that setup needs".into()));
    }
    let detail = describe(gaps);
    if !gaps.iter().any(Gap::is_certain) {
        let fix = format!("run `bh setup`, and if AWS refuses a call, {POLICY_FIX}");
        return Requirement::warning(INSTALL_ID, &detail, &fix);
    }
    let fix = if gaps.iter().any(|gap| gap.decision == Decision::DeniedWithoutBoundary) {
        format!("set PERMISSIONS_BOUNDARY to the boundary that your policies ask for, or {POLICY_FIX}")
    } else {
        POLICY_FIX.to_owned()
    };
    Requirement::new(INSTALL_ID, Err(Failure::failed(detail).hint(fix).into()))
}

fn warn_of_other_commands(gaps: &[Gap]) -> Requirement {
    let mut detail = "these commands may be refused".to_owned();
    for purpose in gaps.iter().map(|gap| gap.purpose).sorted().dedup() {
        let of_purpose = gaps.iter().filter(|gap| gap.purpose == purpose);
        detail += &format!("\n{}: {}", purpose.commands(), describe(of_purpose));
    }
    Requirement::warning(OTHER_COMMANDS_ID, &detail, &format!("if you need them, {POLICY_FIX}"))
}

/// Says "you lack" only of what is certain.
fn describe<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> String {
    let mut lacking = BTreeSet::new();
    let mut undecided: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for gap in gaps {
        match &gap.decision {
            Decision::Undecided(reason) => undecided.entry(reason).or_default().insert(&gap.action),
            _ => lacking.insert(&gap.action),
        };
    }
    let mut clauses = Vec::new();
    if !lacking.is_empty() {
        clauses.push(format!("you lack {}", join(lacking)));
    }
    for (reason, actions) in undecided {
        clauses.push(format!("IAM's simulator cannot decide on {}, since {reason}", join(actions)));
    }
    clauses.join("; ")
}
