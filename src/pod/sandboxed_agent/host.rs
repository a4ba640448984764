//! `bh pod agent`: runs one turn of an agent in its sandbox, and prints the turn's events.
//!
//! The brain's main process serves every session, so it leaves all that a sandbox sends to this one.

use std::convert::Infallible;
use std::future::pending;
use std::io::Write;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use tokio::sync::mpsc;
use tracing::Instrument;

use super::conversation::Conversation;
use super::endpoint::Endpoint;
use super::invocation::{TurnOrder, failed};
use super::program::AgentProgram;
use crate::pod::egress::EgressConfig;
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::model::{InstallModel, Ledger, Limits, ModelProxy, Provider, Terms};
use crate::pod::rules::{config_of, size_for_role};
use crate::pod::sandbox::{ClusterAccess, SandboxError, Sandboxd, Sandboxes, Session};
use crate::pod::tools::{HttpTools, ToolContext, Toolbox};
use crate::shared::claims::Occupant;
use crate::shared::link::agent::{AgentEvent, AgentResult};
use crate::shared::logging::session_span;
use crate::shared::signals::Signals;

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
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    let order: TurnOrder =
        serde_json::from_str(&input.next_line().await?.unwrap_or_default()).context("read the turn")?;
    let session = Session::from_environment(None, None)?;
    let span = session_span(&session.id);
    let (events, mut to_print) = mpsc::unbounded_channel();
    let host = span.in_scope(|| Host::in_pod(order, session, events))?;
    tokio::spawn(follow_pauses(input, host.endpoint.model.clone()));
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

/// Only the model's calls are held, since only they spend. What is under way can still finish.
async fn follow_pauses(mut input: Lines<BufReader<Stdin>>, model: Arc<ModelProxy>) {
    while let Ok(Some(line)) = input.next_line().await {
        if let Ok(paused) = serde_json::from_str(&line) {
            model.paused.send_replace(paused);
        }
    }
}

/// The endpoint of a session's agent, with the tools of that session.
pub fn endpoint_in_pod(
    sandboxes: Sandboxes,
    enforcement: Enforcement,
    terms: Terms,
    events: &mpsc::UnboundedSender<AgentEvent>,
) -> Arc<Endpoint> {
    let gate = Gate::in_pod(&sandboxes.session, &sandboxes.config, enforcement);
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

    async fn run(mut self, interrupted: impl Future<Output = ()>) {
        let mut interrupted = pin!(interrupted);
        let connected = tokio::select! {
            () = &mut interrupted => return,
            connected = self.sandboxes.get(&self.order.claim) => connected.context("connect to its sandbox"),
        };
        let sandboxd = match connected {
            Ok(sandboxd) => sandboxd,
            Err(error) => return self.report(failed(&error)),
        };
        let model = self.endpoint.model.clone();
        let conversation = self.program.conversation(&self.order);
        let ended = tokio::select! {
            biased;
            () = interrupted => Err(anyhow!("it was interrupted")),
            outcome = model.stopped() => Ok(AgentResult::new(outcome)),
            ended = self.run_program(&sandboxd) => ended,
            never = follow(conversation.as_ref(), &sandboxd, &model.terms.ledger) => match never {},
        };
        // An interrupted turn has only seconds left, so its report does not wait for the last copy.
        let report = async {
            self.endpoint.close().await;
            self.report(ended.unwrap_or_else(|error| failed(&error)));
        };
        tokio::join!(report, self.copy_last(conversation.as_ref(), &sandboxd));
    }

    async fn run_program(&mut self, sandboxd: &Sandboxd) -> Result<AgentResult> {
        let listening = self.endpoint.listen_in(sandboxd).await?;
        let error = match self.program.run(&self.order, sandboxd, &listening, &self.events).await {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        match error.downcast::<SandboxError>() {
            Ok(loss) => {
                Err(self.sandboxes.explain(&self.order.claim, sandboxd, loss).await).context("its own sandbox failed")
            }
            Err(error) if listening.tunnel.is_finished() => {
                Err(error.context(format!("it lost the model and the hands ({})", listening.tunnel.await?)))
            }
            Err(error) => Err(error),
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

    async fn copy_last(&self, conversation: Option<&Conversation>, sandboxd: &Sandboxd) {
        if let Some(conversation) = conversation
            && let Err(error) = conversation.copy(sandboxd).await
        {
            self.send(AgentEvent::Warning(format!("the end of this turn is missing from the conversation: {error:#}")));
        }
    }

    fn send(&self, event: AgentEvent) {
        self.events.send(event).expect("the events are printed until the host has ended");
    }
}

async fn follow(conversation: Option<&Conversation>, sandboxd: &Sandboxd, ledger: &Ledger) -> Infallible {
    match conversation {
        Some(conversation) => conversation.follow(sandboxd, ledger).await,
        None => pending().await,
    }
}

fn print(event: &AgentEvent) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(event)?)?)
}
