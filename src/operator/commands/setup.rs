//! `bh setup`: creates an install, or brings one back to what its settings say.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Serialize;

use super::context::Context;
use super::recover::recover_while_possible;
use crate::operator::install::activity::{Activity, Work};
use crate::operator::install::cilium;
use crate::operator::install::desired::{Desired, Token};
use crate::operator::install::execute::Executor;
use crate::operator::install::inventory::{Inventory, require_image_source};
use crate::operator::install::observe::Observed;
use crate::operator::install::plan::{self, Plan, Step};
use crate::operator::install::resource::Resource;
use crate::operator::install::rules::RulesChange;
use crate::operator::quantity::amount;
use crate::operator::reading::Reading;
use crate::operator::settings::{KeyInfo, Settings, keys};
use crate::operator::target::{Target, brain_pod, pods};
use crate::operator::ui::Printer;
use crate::shared::config::Limits;
use crate::shared::kube::{Object, SandboxClaim, Select};
use crate::shared::policy::{MODEL_CALL, Policy};
use crate::shared::role::RoleName;
use crate::shared::text::{count, join};

const OBSTACLE_HINT: &str =
    "choose another NAMESPACE, ECR_REPOSITORY or POD_IDENTITY_ROLE_NAME, or remove what is in the way";

#[derive(clap::Args)]
pub struct Setup {
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace the sandboxd token, the warm pods and the brain
    #[arg(long)]
    rotate_token: bool,
    /// Do not wait for the running turns that a change would end
    #[arg(long)]
    interrupt: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    dry_run: bool,
    steps: Vec<&'a Step>,
    waits: Vec<&'a Step>,
    /// The work that the plan would interrupt, when it was made.
    running: &'a [Work],
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<RulesChange>,
}

impl Setup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        let target = context.target().await?;
        let inventory = self.read(&target, printer).await?;
        inventory.preflight.show_problems(printer);
        inventory.preflight.verdict()?;
        inventory.desired.nodes.require_known()?;

        let plan = plan::setup(&inventory.desired, &inventory.observed);
        plan.require_no_obstacles("nothing was changed, because of:", OBSTACLE_HINT)?;
        plan::require_secrets(&inventory.desired)?;
        // An install that is restricted already may have been given a way of Cilium's own, which the last step tries.
        if let Some(egress) = &inventory.desired.egress
            && inventory.observed.object(Resource::EgressPolicy).is_none()
        {
            cilium::require_way_to_api(target.kube()?, egress).await?;
        }
        warn_of_doubtful_settings(&target.settings, printer);
        warn_of_runs_without_keys(&inventory.desired, printer);
        warn_of_unknown_principals(&inventory.desired, printer)?;
        warn_of_denied_models(&inventory.desired, printer)?;
        warn_of_retiring_runs(&target.settings, &inventory.observed, printer);
        warn_of_retiring_roles(&target.settings, &inventory.observed, printer);
        warn_of_smaller_sandboxes(&target.settings.limits, &inventory.observed, printer);
        let rules = RulesChange::of(&inventory.desired, &inventory.observed);
        if let Some(change) = &rules {
            change.show(self.dry_run, printer);
        }
        let (plan, running) = self.spare_running_work(plan, &target, &inventory.observed, printer).await?;
        let report =
            Report { dry_run: self.dry_run, steps: plan.changes(), waits: plan.waits(), running: &running, rules };
        if self.dry_run {
            printer.result(&report, || plan.text());
            printer.note("nothing was changed; run it without --dry-run to apply this");
            return Ok(());
        }

        let replaces_token =
            plan.mints_token() && inventory.observed.object(Resource::Template(RoleName::DEFAULT)).is_some();
        if replaces_token {
            recover_while_possible(&target, printer).await?;
        }
        execute(&plan, &target, &inventory, printer).await?;
        if replaces_token {
            warn_of_old_claims(&target, printer).await;
        }
        printer.result(&report, String::new);
        if plan.has_changes() {
            printer.done("the brain and the pool are ready");
        } else {
            printer.done("nothing to change: the brain and the pool are ready");
        }
        printer.note("next: bh drive \"Create a sandbox and print its kernel\", or bh verify");
        Ok(())
    }

    /// Returns the plan with its waits for the work that it would interrupt, and that work.
    async fn spare_running_work(
        &self,
        plan: Plan,
        target: &Target,
        observed: &Observed,
        printer: &Printer,
    ) -> Result<(Plan, Vec<Work>)> {
        let pods = observed.pods.items();
        // A brain that is only starting now can be busy by the time that the image is built.
        let has_brain = pods.iter().any(|pod| brain_pod::is_brain(pod) && pods::is_live(pod));
        if !plan.interrupts_work() || !has_brain {
            return Ok((plan, Vec::new()));
        }
        let activity = Activity::read(target.kube()?, pods, observed.claims.items()).await;
        // The wait says this itself, when it runs.
        if let Some(caveat) = activity.caveat().filter(|_| self.dry_run || self.interrupt) {
            printer.warn(caveat);
        }
        if !self.interrupt {
            return Ok((plan.after_waiting_for(&activity), activity.work));
        }
        if !activity.work.is_empty() {
            printer.warn(format!("with --interrupt, setup does not wait for {}", activity.describe()));
        }
        Ok((plan, activity.work))
    }

    async fn read<'a>(&self, target: &'a Target, printer: &Printer) -> Result<Inventory<'a>> {
        require_image_source(&target.settings)?;
        let _progress = printer.spinner("reading the account and the cluster");
        let mut inventory = if self.dry_run {
            Inventory::foresee_after_deletion(target, printer).await?
        } else {
            Inventory::read_after_deletion(target, printer).await?
        };
        if inventory.desired.image.pinned == Reading::Absent {
            inventory.preflight.require_builder(&target.settings).await;
        }
        if self.rotate_token {
            inventory.desired.token = Token::Rotated;
        }
        Ok(inventory)
    }
}

async fn execute(plan: &Plan, target: &Target, inventory: &Inventory<'_>, printer: &Printer) -> Result<()> {
    let mut executor = Executor::new(target, &inventory.observed, inventory.desired.clone(), printer);
    if let Some(builder) = &inventory.preflight.builder
        && let Some(recipe) = &inventory.recipe
    {
        executor.build_with(builder, recipe);
    }
    executor.run(plan).await
}

fn warn_of_doubtful_settings(settings: &Settings, printer: &Printer) {
    if !settings.destinations.is_empty() && settings.policy_file.is_none() {
        printer.warn("HTTP_DESTINATIONS is set, but the default policy allows no HTTP; set POLICY_FILE");
    }
    if let Some(warning) = &settings.hands.memory.warning {
        printer.warn(warning);
    }
    for (name, role) in &settings.roles {
        if !role.destinations.is_empty() && role.policy_file.is_none() && settings.policy_file.is_none() {
            printer
                .warn(format!("role {name} has destinations, but the default policy allows no HTTP; give it a policy"));
        }
        if let Some(warning) = &role.hands.memory.warning {
            printer.warn(format!("role {name}: {warning}"));
        }
    }
}

/// The team brings the bucket, and so it also brings the role that may use it.
fn warn_of_runs_without_keys(desired: &Desired, printer: &Printer) {
    if desired.runner.as_ref().is_some_and(|runner| !runner.has_store_keys()) {
        let namespace = &desired.settings.namespace;
        printer.warn(format!(
            "runs have no keys for the store, so the ServiceAccount {namespace}/runner needs a Pod Identity association \
             with a role that may use it; bh neither makes nor checks that"
        ));
    }
}

/// A rule for a role that is misspelt, or has been renamed, silently forbids nothing.
fn warn_of_unknown_principals(desired: &Desired, printer: &Printer) -> Result<()> {
    let of_roles = desired.roles.values().filter_map(|role| role.policy.as_ref());
    let mut named = BTreeSet::new();
    for text in of_roles.chain([&desired.policy]).unique() {
        named.extend(Policy::parse("the policy", text, &desired.settings.mcp_servers)?.principals());
    }
    named.remove(RoleName::DEFAULT.principal());
    for role in desired.roles.keys() {
        named.remove(role.principal());
    }
    for principal in named {
        printer.warn(format!("a policy names the principal {principal:?}, which no role is, so that never matches"));
    }
    Ok(())
}

/// A policy that permits only the tools that it names leaves an agent in a sandbox without its model.
fn warn_of_denied_models(desired: &Desired, printer: &Printer) -> Result<()> {
    let settings = desired.settings;
    for (agent, rules) in &settings.agents {
        for &role in &rules.roles {
            let text = desired.roles.get(&role).and_then(|own| own.policy.as_ref()).unwrap_or(&desired.policy);
            let policy = Policy::parse("the policy", text, &settings.mcp_servers)?;
            if !policy.may_permit(MODEL_CALL) {
                printer.warn(format!(
                    "the policy of role {role} permits no {MODEL_CALL}, so the agent {agent} cannot work in it"
                ));
            }
        }
    }
    Ok(())
}

fn warn_of_retiring_roles(settings: &Settings, observed: &Observed, printer: &Printer) {
    for resource in observed.resources(settings) {
        let Resource::Template(role) = resource else { continue };
        let claims = join(observed.claims_of(role).map(Object::name));
        if settings.hands_of(role).is_none() && !claims.is_empty() {
            printer.warn(format!(
                "the template of role {role} stays, since it still confines {claims}; \
                 run `bh setup` again once its sessions are deleted or have expired"
            ));
        }
    }
}

fn warn_of_retiring_runs(settings: &Settings, observed: &Observed, printer: &Printer) {
    if observed.live_run_pods().next().is_none() {
        return;
    }
    for resource in observed.resources(settings) {
        if let Resource::Schedule(name) = resource
            && !settings.schedules.contains_key(&name)
        {
            printer.warn(format!("schedule {name} is removed, which cancels a run that it has under way"));
        }
    }
    if settings.runner.is_none() {
        printer.warn("the runs' identity stays while runs are under way; run `bh setup` again once they have ended");
    }
}

/// A release may change the default sizes, and a folder that fitted until now may then be refused.
fn warn_of_smaller_sandboxes(wanted: &Limits, observed: &Observed, printer: &Printer) {
    let mut brains = observed.pods.items().iter().filter(|pod| brain_pod::is_brain(pod));
    let Some(live) = brains.find_map(|pod| brain_pod::config(pod).ok()) else { return };
    let warn_if_smaller = |new: &str, old: &str, purpose: &str, key: KeyInfo| {
        if amount(&Quantity(new.into())) < amount(&Quantity(old.into())) {
            printer.warn(format!("new sandboxes get {new} {purpose}, down from {old}; {} sets that", key.name));
        }
    };
    warn_if_smaller(&wanted.memory, &live.limits.memory, "of memory", keys::HANDS_MEMORY.info);
    warn_if_smaller(&wanted.workspace, &live.limits.workspace, "for /workspace", keys::HANDS_WORKSPACE_SIZE.info);
}

/// Claims come and go while `setup` runs, so they are listed again.
async fn warn_of_old_claims(target: &Target, printer: &Printer) {
    let list =
        async { anyhow::Ok(target.kube()?.namespaced::<SandboxClaim>(target.namespace()).list(Select::All).await?) };
    let claims = match list.await {
        Ok(claims) => claims,
        Err(error) => return printer.warn(format!("the old token may still open live claims: {error:#}")),
    };
    if claims.is_empty() {
        return;
    }
    let describe = |claim: &SandboxClaim| match claim.expiry() {
        Some(expiry) => format!("{} (until {expiry})", claim.name()),
        None => format!("{} (until deleted)", claim.name()),
    };
    printer.warn(format!(
        "the old token still opens {}, which the brain can no longer use: {}. \
         They go at expiry, or with `kubectl delete sandboxclaim`",
        count(claims.len(), "live claim"),
        join(claims.iter().map(describe))
    ));
}
