//! Commands in pods. A lost exit status is an error, never a success.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, AttachedProcess, LogParams};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;

use crate::shared::kube::Kube;
use crate::shared::text::shorten;
use crate::shared::untyped::Object;

const PIPE_BYTES: usize = 256 * 1024;
const MAX_OUTPUT: u64 = 8 << 20;

/// A running command. Dropping it closes the connection.
pub struct Attached {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Why it ended: its stderr and status. It must be polled for stdout to flow.
    pub ended: tokio::task::JoinHandle<String>,
    _process: AttachedProcess,
}

async fn drain(pipe: impl AsyncRead + Unpin) -> String {
    let (mut pipe, mut bytes) = (pipe.take(MAX_OUTPUT), Vec::new());
    let _ = pipe.read_to_end(&mut bytes).await;
    let _ = tokio::io::copy(&mut pipe.into_inner(), &mut tokio::io::sink()).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

fn is_throttle(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code == 429,
        kube::Error::UpgradeConnection(kube::client::UpgradeConnectionError::ProtocolSwitch(status)) => *status == 429,
        _ => false,
    }
}

impl Kube {
    async fn start(&self, pod: &Value, container: &str, command: &[&str], stdin: bool) -> Result<AttachedProcess> {
        let parameters = AttachParams::default()
            .container(container)
            .stdin(stdin)
            .max_stdin_buf_size(PIPE_BYTES)
            .max_stdout_buf_size(PIPE_BYTES);
        let pods = Api::<Pod>::namespaced(self.client.clone(), pod.namespace());
        let until_not_throttled = async {
            loop {
                match pods.exec(pod.name(), command.iter().copied(), &parameters).await {
                    Err(error) if is_throttle(&error) => tokio::time::sleep(Duration::from_millis(500)).await,
                    started => return started,
                }
            }
        };
        let started = timeout(self.timeout, until_not_throttled).await;
        started
            .map_err(|_| anyhow!("no answer"))
            .and_then(|started| Ok(started?))
            .with_context(|| format!("exec in pod {}", pod.name()))
    }

    /// Runs a command to its end and returns its stdout. Anything but a reported success is an error.
    pub async fn output(&self, pod: &Value, container: &str, command: &[&str], limit: Duration) -> Result<String> {
        let mut process = self.start(pod, container, command, false).await?;
        let (status, stdout, stderr) = (process.take_status(), process.stdout(), process.stderr());
        let all = async {
            anyhow::Ok(tokio::join!(
                status.context("no status")?,
                drain(stdout.context("no stdout")?),
                drain(stderr.context("no stderr")?)
            ))
        };
        let what = format!("{} in pod {}", command[0], pod.name());
        let (status, stdout, stderr) =
            timeout(limit, all).await.map_err(|_| anyhow!("{what} did not end within {} s", limit.as_secs()))??;
        let status = status.with_context(|| format!("the exit status of {what} was lost"))?;
        ensure!(
            status.status.as_deref() == Some("Success"),
            "{what}: {} {}",
            status.message.unwrap_or_default().trim_start_matches("command terminated with non-zero exit code: "),
            shorten(stderr.trim(), 400)
        );
        Ok(stdout)
    }

    pub async fn attach(&self, pod: &Value, container: &str, command: &[&str]) -> Result<Attached> {
        let mut process = self.start(pod, container, command, true).await?;
        let (status, stderr) = (process.take_status().context("no status")?, process.stderr().context("no stderr")?);
        let ended = tokio::spawn(async move {
            let (status, stderr) = tokio::join!(status, drain(stderr));
            let status = status.map_or("the connection closed".into(), |status| status.message.unwrap_or_default());
            format!("{} {status}", shorten(stderr.trim(), 400)).trim().to_owned()
        });
        let (stdin, stdout) = (process.stdin().context("no stdin")?, process.stdout().context("no stdout")?);
        Ok(Attached { stdin: Box::new(stdin), stdout: Box::new(stdout), ended, _process: process })
    }

    pub async fn log(&self, pod: &Value, container: &str, follow: bool) -> Result<impl futures::AsyncBufRead + use<>> {
        let parameters = LogParams { container: Some(container.into()), follow, ..LogParams::default() };
        let pods = Api::<Pod>::namespaced(self.client.clone(), pod.namespace());
        let opened = timeout(self.timeout, pods.log_stream(pod.name(), &parameters)).await;
        opened
            .map_err(|_| anyhow!("no answer"))
            .and_then(|opened| Ok(opened?))
            .with_context(|| format!("read the log of pod {}", pod.name()))
    }
}
