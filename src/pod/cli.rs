//! Runs the commands of the pod's side.

use std::io::{BufWriter, Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::gate::Approvals;
use super::journal::Journal;
use super::{gateway, log, pod_identity, readings, sandboxed_agent, supervisor, tools};
use crate::shared::pod_cli::{InternalCommand, PodCommand};
use crate::shared::runtime::block_on;
use crate::shared::text::causes;

pub fn run(command: PodCommand) -> ExitCode {
    match block_on(tokio::runtime::Builder::new_current_thread(), dispatch(command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", causes(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(command: PodCommand) -> Result<()> {
    match command {
        PodCommand::Pod(InternalCommand::Serve) => log::start_in_main_process()?,
        _ => log::start_in_other_process()?,
    }
    match command {
        PodCommand::Mcp(options) => tools::serve(options).await?,
        PodCommand::Pod(InternalCommand::Serve) => {
            supervisor::serve(Path::new(supervisor::SOCKET), Path::new(supervisor::JOBS_SOCKET)).await?;
        }
        PodCommand::Pod(InternalCommand::Attach) => supervisor::attach(Path::new(supervisor::SOCKET)).await?,
        PodCommand::Pod(InternalCommand::Jobs) => {
            print_json(&supervisor::list_jobs(Path::new(supervisor::JOBS_SOCKET)).await?)?;
        }
        PodCommand::Pod(InternalCommand::Facts) => print_json(&readings::facts()?)?,
        PodCommand::Pod(InternalCommand::Audit) => Journal::in_pod().print(&mut BufWriter::new(stdout()))?,
        PodCommand::Pod(InternalCommand::Approvals) => print_json(&Approvals::in_pod().list()?)?,
        PodCommand::Pod(InternalCommand::ApprovalBody { digest }) => {
            print_json(&BASE64_STANDARD.encode(Approvals::in_pod().body(&digest)?))?
        }
        PodCommand::Pod(InternalCommand::Gateway { claim }) => gateway::serve_for_command(claim).await?,
        PodCommand::Pod(InternalCommand::Agent) => sandboxed_agent::host_turn().await?,
        PodCommand::Pod(InternalCommand::AgentTrial(options)) => print_json(&sandboxed_agent::trial(options).await?)?,
        PodCommand::Pod(InternalCommand::Resolve { host, port }) => print_json(&readings::resolve(&host, port).await?)?,
        PodCommand::Pod(InternalCommand::Dial { targets }) => print_json(&readings::dial(targets).await)?,
        PodCommand::Pod(InternalCommand::Tokens { address }) => print_json(&readings::try_tokens(address).await?)?,
        PodCommand::Pod(InternalCommand::Credentials) => print_json(&pod_identity::try_credentials().await)?,
    }
    Ok(())
}

fn print_json(reading: &impl Serialize) -> Result<()> {
    writeln!(stdout(), "{}", serde_json::to_string(reading)?).context("write to stdout")
}
