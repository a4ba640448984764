//! `bh pod agent`: runs one turn of an agent in its sandbox, and prints the turn's events.
//!
//! The brain's main process serves every session, so it leaves all that a sandbox sends to this one.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::Instrument;

use super::endpoint::Endpoint;
use super::invocation::TurnOrder;
use super::program::AgentProgram;
use crate::pod::egress::EgressConfig;
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::model::{InstallModel, Ledger, Limits, ModelProxy, Provider, Terms};
use crate::pod::rules::{config_of, size_for_role};
use crate::pod::sandbox::{ClusterAccess, SandboxError, Sandboxd, Sandboxes, Session};
use crate::pod::tools::{HttpTools, ToolContext, Toolbox};
use crate::shared::claims::Occupant;
use crate::shared::link::agent::{AgentEvent, AgentOutcome, AgentResult};
use crate::shared::logging::session_span;
use crate::shared::signals::Signals;

const SAVE_TIMEOUT: Duration = Duration::from_secs(60);

struct Host {
    order: TurnOrder,
    program: AgentProgram,
    /// The sandboxes of the agent's own role.
    sandboxes: Sandboxes,
    endpoint: Arc<Endpoint>,
    events: mpsc::UnboundedSender<AgentEvent>,
}

pub async fn host_turn() -> Result<()> {
    let mut signals = Signals::listen()?;
    let order: TurnOrder = serde_json::from_reader(std::io::stdin().lock()).context("read the turn")?;
    let session = Session::from_environment(None, None)?;
    let span = session_span(&session.id);
    let (events, mut to_print) = mpsc::unbounded_channel();
    let host = span.in_scope(|| Host::in_pod(order, session, events))?;
    let mut turn = pin!(host.run(signals.next()).instrument(span));
    loop {
        tokio::select! {
            biased;
            Some(event) = to_print.recv() => print(&event)?,
            () = &mut turn => break,
        }
    }
    while let Ok(event) = to_print.try_recv() {
        print(&event)?;
    }
    Ok(())
}

/// The endpoint of a session's agent, with the tools of that session.
pub fn endpoint_in_pod(
    sandboxes: Sandboxes,
    enforcement: Enforcement,
    terms: Terms,
    events: &mpsc::UnboundedSender<AgentEvent>,
) -> Arc<Endpoint> {
    let gate = Gate::in_pod(sandboxes.session.id.clone(), &sandboxes.config, enforcement);
    let context = ToolContext::new(sandboxes, gate, EgressConfig::in_pod());
    let model = Arc::new(ModelProxy::new(terms, context.gate.clone(), context.broker.clone(), events.clone()));
    Arc::new(Endpoint { tools: HttpTools::new(Toolbox::new(context), events.clone()), model })
}

impl Host {
    fn in_pod(order: TurnOrder, session: Session, events: mpsc::UnboundedSender<AgentEvent>) -> Result<Self> {
        let hands = Sandboxes::new(config_of(session.role)?, session, ClusterAccess::in_pod());
        let mut sandboxes = hands.for_occupant(Occupant::Agent, order.agent.own_role());
        size_for_role(&mut sandboxes.config)?;
        let program = AgentProgram::new(&order.rules.program);
        let TurnOrder { turn, rules, .. } = &order;
        let limits = Limits { calls: turn.max_turns, tokens: turn.max_tokens, usd: turn.max_budget_usd };
        let terms = Terms {
            agent: order.agent,
            claim: order.claim.clone(),
            rules: rules.model.clone(),
            provider: Provider::new(&rules.model, &InstallModel::in_pod()?)?,
            lock: program.lock(),
            ledger: Ledger::new(limits, rules.model.prices),
        };
        let endpoint = endpoint_in_pod(hands, Enforcement::Policed, terms, &events);
        Ok(Self { order, program, sandboxes, endpoint, events })
    }

    /// An interrupted turn has only seconds left, so its report does not wait for the conversation to be saved.
    async fn run(mut self, interrupted: impl Future<Output = ()>) {
        let endpoint = self.endpoint.clone();
        let mut sandboxd = None;
        let ended = tokio::select! {
            biased;
            () = interrupted => Err(anyhow!("it was interrupted")),
            outcome = endpoint.model.stopped() => Ok(AgentResult::new(outcome)),
            ended = self.run_program(&mut sandboxd) => ended,
        };
        let result = ended.unwrap_or_else(|error| AgentResult::new(AgentOutcome::Failed(format!("{error:#}"))));
        let report = async {
            endpoint.close().await;
            self.report(result);
        };
        tokio::join!(report, self.keep_conversation(sandboxd.as_deref()));
    }

    /// Sets `connected` once the agent's sandbox has been reached, and unsets it if that is lost.
    async fn run_program(&mut self, connected: &mut Option<Arc<Sandboxd>>) -> Result<AgentResult> {
        let claim = &self.order.claim;
        let sandboxd = self.sandboxes.get(claim).await.context("connect to its sandbox")?;
        let listening = self.endpoint.listen_in(&sandboxd).await?;
        *connected = Some(sandboxd.clone());
        let ran = self.program.run(&self.order, &sandboxd, &listening, &self.events).await;
        match ran.map_err(anyhow::Error::downcast::<SandboxError>) {
            Ok(result) => Ok(result),
            Err(Ok(loss)) => {
                *connected = None;
                Err(anyhow!(self.sandboxes.explain(claim, &sandboxd, loss).await).context("its own sandbox failed"))
            }
            Err(Err(error)) if listening.tunnel.is_finished() => {
                Err(error.context(format!("it lost the model and the hands ({})", listening.tunnel.await?)))
            }
            Err(Err(error)) => Err(error),
        }
    }

    fn report(&self, result: AgentResult) {
        let ledger = &self.endpoint.model.terms.ledger;
        if ledger.is_incomplete() {
            self.send(AgentEvent::Warning(
                "the tokens of a model call were not all reported, so the count is low".into(),
            ));
        }
        self.send(AgentEvent::Finished(AgentResult {
            tokens: ledger.tokens(),
            turn_cost_usd: ledger.cost_usd(),
            ..result
        }));
    }

    async fn keep_conversation(&self, sandboxd: Option<&Sandboxd>) {
        let Some(sandboxd) = sandboxd else { return };
        let kept = timeout(SAVE_TIMEOUT, self.program.keep_conversation(&self.order, sandboxd)).await;
        if let Err(error) = kept.map_err(anyhow::Error::from).flatten() {
            self.send(AgentEvent::Warning(format!("this turn could not be added to the conversation: {error:#}")));
        }
    }

    fn send(&self, event: AgentEvent) {
        self.events.send(event).expect("the events are printed until the host has ended");
    }
}

fn print(event: &AgentEvent) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(event)?)?)
}
