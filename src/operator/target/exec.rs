//! Commands in pods, and pods' logs. A lost exit status is an error, never a success.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::AsyncBufRead;
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{Api, AttachParams, AttachedProcess, LogParams};
use kube::client::UpgradeConnectionError;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::shared::kube::{CallError, Effect, Kube, KubeError, Object};
use crate::shared::text::shorten;

const PIPE_BYTES: usize = 256 * 1024;
const MAX_OUTPUT_BYTES: u64 = 8 << 20;
const MAX_STDERR_CHARS: usize = 400;
const WHILE_THROTTLED: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times().with_jitter();
const PIPES_EXIST: &str = "kube opens every pipe that it was asked for";

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("exec in pod {pod}")]
    NotStarted { pod: String, source: CallError },
    #[error("{program} in pod {pod} did not end within {} s", limit.as_secs())]
    TimedOut { program: String, pod: String, limit: Duration },
    #[error("the exit status of {program} in pod {pod} was lost")]
    StatusLost { program: String, pod: String },
    #[error("{program} in pod {pod}: {status} {stderr}")]
    Failed { program: String, pod: String, status: String, stderr: String },
}

/// A running command. Dropping it closes the connection.
pub struct Attached {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Says why the command ended, from its stderr and its status.
    pub ended: JoinHandle<String>,
    _process: AttachedProcess,
}

/// A running command, in parts that can each have an owner.
pub struct Pipes {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Says why the command ended. Dropping it closes the connection.
    pub ended: BoxFuture<'static, String>,
}

impl Attached {
    pub fn into_pipes(self) -> Pipes {
        let Self { stdin, stdout, ended, _process: process } = self;
        let ended = async move {
            let reason = ended.await.unwrap_or_default();
            drop(process);
            reason
        };
        Pipes { stdin, stdout, ended: Box::pin(ended) }
    }
}

/// One container of a pod.
pub struct Container<'a> {
    kube: &'a Kube,
    pod: &'a Pod,
    name: &'a str,
}

impl<'a> Container<'a> {
    pub fn new(kube: &'a Kube, pod: &'a Pod, name: &'a str) -> Self {
        Self { kube, pod, name }
    }

    /// Runs a command to its end and returns its stdout. Anything but a reported success is an error.
    pub async fn output(&self, command: &[&str], limit: Duration) -> Result<String, ExecError> {
        self.output_up_to(MAX_OUTPUT_BYTES, command, limit).await
    }

    /// Like `output`, and keeps the first `max_bytes` of stdout.
    pub async fn output_up_to(&self, max_bytes: u64, command: &[&str], limit: Duration) -> Result<String, ExecError> {
        let process = self.start(command, AttachParams::default()).await?;
        self.finish(process, command[0], max_bytes, limit).await
    }

    /// Runs a command that reads `input`. Its stdin stays open, because an older cluster cannot close that alone.
    pub async fn feed(
        &self,
        command: &[&str],
        mut input: impl AsyncRead + Unpin,
        limit: Duration,
    ) -> Result<(), ExecError> {
        let mut process = self.start(command, AttachParams::default().stdin(true)).await?;
        let mut stdin = process.stdin().expect(PIPES_EXIST);
        let writing = async {
            // A command that gets too little input fails or runs out of time, which says more than this error.
            if let Err(error) = tokio::io::copy(&mut input, &mut stdin).await {
                tracing::info!(%error, "the input of {} broke off", command[0]);
            }
            std::future::pending().await
        };
        tokio::select! {
            output = self.finish(process, command[0], MAX_OUTPUT_BYTES, limit) => output.map(drop),
            never = writing => never,
        }
    }

    async fn finish(
        &self,
        mut process: AttachedProcess,
        program: &str,
        max_bytes: u64,
        limit: Duration,
    ) -> Result<String, ExecError> {
        let program = program.to_owned();
        let pod = self.pod.name().to_owned();
        let status = process.take_status().expect(PIPES_EXIST);
        let stdout = drain(process.stdout().expect(PIPES_EXIST), max_bytes);
        let stderr = drain(process.stderr().expect(PIPES_EXIST), MAX_OUTPUT_BYTES);
        let Ok((status, stdout, stderr)) = timeout(limit, async { tokio::join!(status, stdout, stderr) }).await else {
            return Err(ExecError::TimedOut { program, pod, limit });
        };
        let Some(Status { status, message, .. }) = status else {
            return Err(ExecError::StatusLost { program, pod });
        };
        if status.as_deref() == Some("Success") {
            return Ok(stdout);
        }
        let message = message.unwrap_or_default();
        let status = message.trim_start_matches("command terminated with non-zero exit code: ").to_owned();
        Err(ExecError::Failed { program, pod, status, stderr: shorten(stderr.trim(), MAX_STDERR_CHARS) })
    }

    /// Starts a command and returns its stdin and stdout.
    pub async fn attach(&self, command: &[&str]) -> Result<Attached, ExecError> {
        let mut process = self.start(command, AttachParams::default().stdin(true)).await?;
        let status = process.take_status().expect(PIPES_EXIST);
        let stderr = drain(process.stderr().expect(PIPES_EXIST), MAX_OUTPUT_BYTES);
        // The pipes share one connection, so stdout stops flowing unless a task reads stderr.
        let ended = tokio::spawn(async move {
            let (status, stderr) = tokio::join!(status, stderr);
            let status = match status {
                Some(status) => status.message.unwrap_or_default(),
                None => "the connection closed".to_owned(),
            };
            format!("{} {status}", shorten(stderr.trim(), MAX_STDERR_CHARS)).trim().to_owned()
        });
        let stdin = Box::new(process.stdin().expect(PIPES_EXIST));
        let stdout = Box::new(process.stdout().expect(PIPES_EXIST));
        Ok(Attached { stdin, stdout, ended, _process: process })
    }

    /// Opens the container's log, which has its stdout and its stderr.
    pub async fn log(&self, follow: bool) -> Result<impl AsyncBufRead + use<>, KubeError> {
        let action = format!("read the log of pod {}", self.pod.name());
        let params = LogParams { container: Some(self.name.into()), follow, ..LogParams::default() };
        let pods = self.pods();
        let opened = self.kube.call(Effect::Read, &action, || pods.log_stream(self.pod.name(), &params)).await;
        opened.map_err(|source| KubeError::Read { action, source })
    }

    /// Only a throttled start is tried again. After any other failure the command may already be running.
    async fn start(&self, command: &[&str], params: AttachParams) -> Result<AttachedProcess, ExecError> {
        let pod = self.pod.name();
        let params = params.container(self.name).max_stdin_buf_size(PIPE_BYTES).max_stdout_buf_size(PIPE_BYTES);
        let pods = self.pods();
        tracing::debug!("kubernetes: exec {} in pod {pod}", command[0]);
        let attempts = (|| pods.exec(pod, command.to_vec(), &params))
            .retry(WHILE_THROTTLED)
            .when(is_throttled)
            .notify(|_, pause| tracing::info!(?pause, "kubernetes: retrying a throttled exec in pod {pod}"));
        let source = match timeout(self.kube.timeout(), attempts).await {
            Ok(Ok(process)) => return Ok(process),
            Ok(Err(error)) => error.into(),
            Err(_) => CallError::TimedOut(self.kube.timeout()),
        };
        Err(ExecError::NotStarted { pod: pod.to_owned(), source })
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.kube.client(), self.pod.metadata.namespace.as_deref().unwrap_or_default())
    }
}

/// Reads a pipe to its end and keeps the start. If the pipe breaks, the command's status says why.
async fn drain(pipe: impl AsyncRead + Unpin, max_bytes: u64) -> String {
    let mut start = pipe.take(max_bytes);
    let mut bytes = Vec::new();
    let _ = start.read_to_end(&mut bytes).await;
    let _ = tokio::io::copy(&mut start.into_inner(), &mut tokio::io::sink()).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

fn is_throttled(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code == StatusCode::TOO_MANY_REQUESTS,
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => {
            *status == StatusCode::TOO_MANY_REQUESTS
        }
        _ => false,
    }
}
