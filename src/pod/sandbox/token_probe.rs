//! Finds out how a sandboxd answers a token, for `verify`.

use std::time::Duration;

use reqwest::Method;
use tokio::time::timeout;
use tonic::Status;

use super::endpoint::{CONNECT_TIMEOUT, Endpoint};
use super::process::{Processes, Variables};
use crate::shared::readings::SandboxdAnswers;
use crate::shared::text::causes;

const GRPC_TIMEOUT: Duration = Duration::from_secs(10);

/// How each of sandboxd's APIs answers this endpoint's token, or its lack of one.
pub async fn token_answers(endpoint: Endpoint) -> SandboxdAnswers {
    let (rest, grpc) = tokio::join!(rest_status(&endpoint), timeout(GRPC_TIMEOUT, grpc_code(&endpoint)));
    SandboxdAnswers { rest, grpc: grpc.unwrap_or_else(|_| "no answer".into()) }
}

async fn rest_status(endpoint: &Endpoint) -> String {
    match endpoint.request(Method::GET, "/v1/files/").timeout(CONNECT_TIMEOUT).send().await {
        Ok(response) => response.status().as_u16().to_string(),
        Err(error) => causes(&error),
    }
}

async fn grpc_code(endpoint: &Endpoint) -> String {
    // Checking the pod's identity would itself need the right token.
    let admit_any_pod = || async { Ok(()) };
    let processes = match endpoint.processes(admit_any_pod).await {
        Ok(processes) => processes,
        Err(error) => return causes(&error),
    };
    match run_true(&processes).await {
        Ok(()) => "Ok".into(),
        Err(status) => format!("{:?}", status.code()),
    }
}

async fn run_true(processes: &Processes) -> Result<(), Status> {
    if let Some(process) = processes.start(vec!["true".into()], Variables::new()).await? {
        process.wait().await?;
    }
    Ok(())
}
