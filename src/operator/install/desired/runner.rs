//! The objects with which an install runs Jobs: their identity, their secrets, and a CronJob for each schedule.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::LocalObjectReference;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::rules::text_of;
use crate::operator::install::observe::Observed;
use crate::operator::install::resource::Resource;
use crate::operator::runs::{Order, job_deadline_seconds};
use crate::operator::settings::{
    CREDENTIAL_PREFIX, Placement, Platform, RunnerSettings, Schedule, ScheduleName, Settings, StoreSettings, keys,
};
use crate::operator::template::{fill, unless_empty};
use crate::operator::ui::Failure;
use crate::shared::names;

const ROLE: &str = include_str!("../../../../manifests/runner-role.yaml");
const CRON_JOB: &str = include_str!("../../../../manifests/run.yaml");
/// A CronJob needs a time, even one that is always suspended.
const UNUSED_CRON: &str = "0 0 1 1 *";
const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
/// A prompt travels in an annotation, beside a run's input.
const MAX_PROMPT_KIB: u64 = 32;

#[derive(Clone, Debug)]
pub struct Runner<'a> {
    settings: &'a Settings,
    own: &'a RunnerSettings,
    store: &'a StoreSettings,
    /// The variables of a run's Secret.
    pub secrets: BTreeMap<String, SecretString>,
    orders: BTreeMap<ScheduleName, Order>,
    cluster_id: String,
}

/// What a run's pod shares with the brain's.
pub struct LikeBrain<'a> {
    pub image: &'a str,
    pub placement: Placement,
    pub pull_secrets: Option<[LocalObjectReference; 1]>,
}

pub fn role() -> Value {
    fill(ROLE, &Value::Null)
}

/// All that a run may do in its namespace.
pub fn runner_rules() -> Vec<PolicyRule> {
    let role: Role = serde_json::from_value(role()).expect("the embedded manifest is a Role");
    role.rules.unwrap_or_default()
}

impl<'a> Runner<'a> {
    /// This is `None` for an install without runs. A secret that the settings do not give keeps the install's value.
    pub fn read(settings: &'a Settings, cluster_id: String, observed: &Observed) -> Result<Option<Self>> {
        let Some(own) = &settings.runner else { return Ok(None) };
        let Some(store) = &settings.store else {
            let failure = Failure::usage("schedules and detached runs need a store that outlives their pods");
            bail!(failure.hint("set STORE=s3://BUCKET/PREFIX"));
        };
        if own.access_key_id.is_some() != own.secret_access_key.is_some() {
            bail!(Failure::usage("RUNS_ACCESS_KEY_ID and RUNS_SECRET_ACCESS_KEY must be set together"));
        }

        let mut given = BTreeMap::from([
            (KEY_ID.to_owned(), own.access_key_id.clone()),
            (SECRET_KEY.to_owned(), own.secret_access_key.clone()),
            (keys::APPROVAL_WEBHOOK.info.name.to_owned(), settings.approval_webhook.clone()),
        ]);
        for name in settings.schedules.values().filter_map(Schedule::credential) {
            given.insert(format!("{CREDENTIAL_PREFIX}{name}"), settings.credentials.get(name).cloned());
        }
        let mut secrets = BTreeMap::new();
        for (name, value) in given {
            let stored = || observed.secret_text(Resource::RunnerSecret, &name).map(Into::into);
            secrets.extend(value.or_else(stored).map(|value| (name, value)));
        }

        let mut orders = BTreeMap::new();
        for (name, schedule) in &settings.schedules {
            let prompt =
                text_of(&schedule.prompt, "the prompt", MAX_PROMPT_KIB).with_context(|| format!("schedule {name}"))?;
            if prompt.is_empty() {
                bail!(Failure::usage(format!("the prompt of schedule {name} is empty")));
            }
            orders.insert(*name, Order::of_schedule(*name, schedule, prompt, settings));
        }
        Ok(Some(Self { settings, own, store, secrets, orders, cluster_id }))
    }

    pub fn has_store_keys(&self) -> bool {
        self.secrets.contains_key(KEY_ID)
    }

    /// Fails unless the settings or the install give every secret that a run needs.
    pub fn require_secrets(&self) -> Result<(), Failure> {
        if self.settings.platform != Platform::Eks && !self.has_store_keys() {
            let failure = Failure::usage("runs have no way to reach the store");
            return Err(failure.hint("set RUNS_ACCESS_KEY_ID and RUNS_SECRET_ACCESS_KEY"));
        }
        for (name, schedule) in &self.settings.schedules {
            let Some(credential) = schedule.credential() else { continue };
            let variable = format!("{CREDENTIAL_PREFIX}{credential}");
            if !self.secrets.contains_key(&variable) {
                let failure =
                    Failure::usage(format!("schedule {name} names the credential {credential}, which is not set"));
                return Err(failure.hint(format!("set {variable}='Authorization: Basic …'")));
            }
        }
        Ok(())
    }

    /// The CronJob that never fires. `bh drive --detach` makes its Job from the pattern in it.
    pub fn pattern(&self, brain: LikeBrain) -> Value {
        self.cron_job(json!({"cron": UNUSED_CRON, "time_zone": null, "suspend": true}), None, brain)
    }

    /// This is `None` for a schedule that the settings do not have.
    pub fn schedule(&self, name: ScheduleName, brain: LikeBrain) -> Option<Value> {
        let schedule = self.settings.schedules.get(&name)?;
        let timing = json!({
            "cron": schedule.cron.as_deref().unwrap_or(UNUSED_CRON),
            "time_zone": schedule.time_zone,
            "suspend": schedule.is_suspended || schedule.cron.is_none(),
        });
        Some(self.cron_job(timing, self.orders.get(&name), brain))
    }

    fn cron_job(&self, mut values: Value, order: Option<&Order>, brain: LikeBrain) -> Value {
        let mut labels = names::install_labels(&self.settings.namespace);
        labels.insert("app".into(), "run".into());
        let mut pod_labels = labels.clone();
        // A mesh's sidecar would keep a Job from ending.
        pod_labels.insert("sidecar.istio.io/inject".into(), "false".into());

        values["labels"] = json!(labels);
        values["pod_labels"] = json!(pod_labels);
        values["annotations"] = json!(order.map(|order| json!({names::ORDER_ANNOTATION: order.to_json()})));
        values["deadline_seconds"] = json!(order.map(job_deadline_seconds));
        values["node_selector"] = json!(brain.placement.node_selector);
        values["tolerations"] = json!(unless_empty(&brain.placement.tolerations));
        values["pull_secrets"] = json!(brain.pull_secrets);
        values["brain_image"] = json!(brain.image);
        values["image"] = json!(self.own.image);
        values["cpu_limit"] = json!(self.settings.brain.cpu.limit);
        values["places"] = json!(places(self.settings).to_string());
        values["environment"] = json!(self.environment());
        fill(CRON_JOB, &values)
    }

    /// A run's `bh` reads these as any other reads its settings.
    fn environment(&self) -> Vec<Value> {
        let mut variables = vec![
            (keys::NAMESPACE.info, self.settings.namespace.clone()),
            (keys::KUBE_CONTEXT.info, self.cluster_id.clone()),
            (keys::STORE.info, self.store.address.to_string()),
            (keys::STORE_REGION.info, self.store.region.clone()),
        ];
        variables.extend(self.store.endpoint_url().map(|url| (keys::STORE_ENDPOINT.info, url)));
        variables.into_iter().map(|(key, value)| json!({"name": key.name, "value": value})).collect()
    }
}

/// How many runs work at once. Each must find room for all its sandboxes, or all could wait for each other's.
fn places(settings: &Settings) -> usize {
    let limits = &settings.limits;
    let sandboxed_servers = settings.mcp_servers.0.values().filter(|server| server.destination().is_none()).count();
    let sandboxes_per_run = 1 + usize::from(!settings.agents.is_empty()) + sandboxed_servers;
    let by_sandboxes = limits.sandboxes_per_install / sandboxes_per_run;
    by_sandboxes.min(limits.concurrent_turns.unwrap_or(usize::MAX)).max(1)
}
