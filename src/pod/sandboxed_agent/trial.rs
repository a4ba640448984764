//! `bh pod agent-trial`: lets `bh verify` run a probe where an agent runs, with all that the agent is given.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio::sync::mpsc;

use super::host::endpoint_in_pod;
use super::transfer;
use crate::pod::gate::Enforcement;
use crate::pod::model::{InstallModel, Ledger, Limits, ModelProxy, Provider, Terms, try_placeholder};
use crate::pod::rules::{RulesSource, config_of};
use crate::pod::sandbox::{ClusterAccess, Sandboxes, Session};
use crate::shared::claims::Occupant;
use crate::shared::pod_cli::AgentTrialOptions;
use crate::shared::readings::AgentTrial;
use crate::shared::role::RoleName;

const MAX_OUTPUT_MIB: u64 = 1;

pub async fn trial(options: AgentTrialOptions) -> Result<AgentTrial> {
    let AgentTrialOptions { agent, session, claim, command } = options;
    let mut agents = RulesSource::in_pod(&config_of(RoleName::DEFAULT)?).current()?.agents;
    let rules = agents.remove(&agent).with_context(|| format!("the brain has no agent {agent}"))?;
    let role = *rules.roles.first().context("the agent may use no role")?;
    let hands = Sandboxes::new(config_of(role)?, Session::supervised(session, role), ClusterAccess::in_pod());
    // `verify` has claimed the sandbox with the hands' own tool.
    let sandboxd = hands.for_occupant(Occupant::Hands, agent.own_role()).get(&claim).await?;

    let provider = Provider::new(&rules.model, &InstallModel::in_pod()?)?;
    let ledger = Ledger::new(Limits::default(), None);
    let terms = Terms { agent, claim, rules: rules.model, provider, lock: None, ledger };
    let (events, _unread) = mpsc::unbounded_channel();
    let endpoint = endpoint_in_pod(hands, Enforcement::Unpoliced, terms, &events);
    let listening = endpoint.listen_in(&sandboxd).await?;
    let read = |stdout| transfer::read_at_most(MAX_OUTPUT_MIB, "the probe's output", stdout);
    let ended = transfer::run(&sandboxd, command, listening.variables, Bytes::new(), read).await?;
    endpoint.close().await;

    let ModelProxy { terms: Terms { provider, .. }, gate, broker, .. } = &*endpoint.model;
    let redactor = provider.login(&broker.credentials(&gate.rules.current()?)?).await?.redactor;
    ensure!(ended.exit_code == 0, "the probe failed: {}", redactor.redact(&ended.stderr));
    Ok(AgentTrial {
        output: redactor.redact(&String::from_utf8_lossy(&ended.read)),
        output_had_credential: redactor.finds_any(&ended.read),
        placeholder_statuses: try_placeholder(provider, broker).await?,
    })
}
