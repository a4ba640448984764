//! The gateway for an operator's own command, such as that of `bh run`.
//!
//! The brain's main process serves every session, so it parses nothing that a sandbox sends. It starts
//! `bh pod gateway`, which prints a line with the variables, serves until its stdin ends, and prints the denials.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use super::tunnels::{Access, Gateway};
use crate::pod::egress::{Broker, EgressConfig};
use crate::pod::gate::{Enforcement, Gate};
use crate::pod::rules::config_of;
use crate::pod::sandbox::{ClusterAccess, Sandboxes, Session, Variables};
use crate::shared::ids::ClaimName;
use crate::shared::tools::Denial;

/// This is longer than the waits for a sandbox and for its relay together.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// The main process's handle on `bh pod gateway`. Dropping it ends that process's stdin, and so the process.
pub struct CommandGateway {
    pub variables: Variables,
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl CommandGateway {
    pub async fn start(session: &Session, claim: &ClaimName) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        session.pass_to(command.args(["pod", "gateway", claim.as_str()]));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("start the gateway")?;
        let mut answers = BufReader::new(process.stdout.take().expect("stdout is a pipe")).lines();
        let variables = read_answer(&mut answers).await.context("start the gateway")?;
        Ok(Self { variables, process, answers })
    }

    /// The command has run by now, so a gateway that has failed is only one more denial.
    pub async fn finish(mut self) -> Vec<Denial> {
        drop(self.process.stdin.take());
        let denials = read_answer(&mut self.answers).await;
        // The process records the requests that it cuts off as it ends.
        let _ = timeout(ANSWER_TIMEOUT, self.process.wait()).await;
        denials.unwrap_or_else(|error| Access::failed(&error).take_denials())
    }
}

/// The entry point of `bh pod gateway`.
pub async fn serve_for_command(claim: ClaimName) -> Result<()> {
    let session = Session::from_environment(None, None)?;
    let config = config_of(session.role)?;
    let gate = Arc::new(Gate::in_pod(&session, &config, Enforcement::Policed));
    let gateway = Gateway::new(gate, Arc::new(Broker::new(EgressConfig::in_pod())), &config.limits);
    let sandboxes = Sandboxes::new(config, session, ClusterAccess::in_pod());
    let access = gateway.access(&claim, &sandboxes.get(&claim).await?).await;
    answer(&access.variables())?;
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    answer(&access.take_denials())
}

fn answer(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?)
}

async fn read_answer<T: DeserializeOwned>(answers: &mut Lines<BufReader<ChildStdout>>) -> Result<T> {
    let line = timeout(ANSWER_TIMEOUT, answers.next_line()).await??;
    Ok(serde_json::from_str(&line.context("its process has ended; see `bh logs`")?)?)
}
