//! Checks what the Jobs of runs may do in Kubernetes.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, Secret, ServiceAccount};

use super::rbac::{Question, ask_all};
use super::rbac_bindings::{AccountIdentity, judge_rights_of};
use crate::operator::install::desired::runner_rules;
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::kube::{SandboxClaim, Select};
use crate::shared::names;

pub const CHECKS: &[Check] = &[Check {
    id: "runs.rights",
    claim: "A run has an identity of its own, which may exec in the namespace, and may not approve or start a Job",
    fix: "Delete or narrow the binding that is named; `bh setup` restores the runs' own Role and their CronJobs.",
    subject: Subject::Install,
    needs: Needs::Nothing,
    probe: |fixtures, evidence| Box::pin(rights(fixtures, evidence)),
}];

async fn rights(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let cron_jobs = install.kube.namespaced::<CronJob>(install.namespace);
    let cron_jobs = cron_jobs.list(Select::Labels(&format!("{}={}", names::INSTALL, install.namespace))).await?;
    let accounts: BTreeSet<String> = cron_jobs.into_iter().map(account_of).collect();
    if accounts.is_empty() {
        match install.settings.runner {
            Some(_) => evidence.fail("the settings ask for runs, and the install has no CronJob for them"),
            None => evidence.skip("the install has no runs"),
        }
        return Ok(());
    }
    for name in &accounts {
        evidence.pass_or_fail(name == names::RUNNER, format!("runs have the ServiceAccount {name}"));
        let account = AccountIdentity { namespace: install.namespace, name };
        ask_all(install.kube, &account, &questions(install.namespace), evidence).await?;
        judge_rights_of(&account, &runner_rules(), install, evidence).await?;
    }
    Ok(())
}

fn account_of(cron_job: CronJob) -> String {
    let pod = cron_job.spec.and_then(|spec| spec.job_template.spec?.template.spec);
    pod.and_then(|pod| pod.service_account_name).unwrap_or_else(|| "default".into())
}

fn questions(namespace: &str) -> Vec<Question<'_>> {
    let here = Some(namespace);
    vec![
        Question::allowed::<Pod>("create", here).on("exec"),
        Question::allowed::<SandboxClaim>("patch", here),
        // Each of these four would let a run write an approval onto the brain's pod.
        Question::denied::<Pod>("patch", here),
        Question::denied::<Pod>("update", here),
        Question::denied::<Pod>("patch", here).on("status"),
        Question::denied::<Pod>("update", here).on("status"),
        Question::denied::<Pod>("create", here),
        Question::denied::<Secret>("get", here),
        Question::denied::<ServiceAccount>("create", here).on("token"),
        Question::denied::<Job>("create", here),
        Question::denied::<CronJob>("patch", here),
        Question::denied::<Pod>("create", Some("default")).on("exec"),
    ]
}
