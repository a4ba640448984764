//! Tries connections from a pod. A script is costly to start under a sandbox's kernel, so one serves many requests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::dial::{Dial, DialTarget};
use super::script::Request;
use crate::operator::target::exec::Pipes;
use crate::shared::kube::{Kube, Object};
use crate::shared::readings::DialOutcome;

/// Each dial takes a thread in the pod.
const MAX_DIALS_IN_A_REQUEST: usize = 200;
/// The script runs in the operator's image, which may print anything.
const MAX_OUTPUT_BYTES: u64 = 8 << 20;

/// The script that dials from one pod. It ends when this is dropped.
pub struct Dialer {
    pod_name: String,
    /// How much longer than its dials the script may take to answer.
    grace: Duration,
    stdin: Mutex<Box<dyn AsyncWrite + Send + Unpin>>,
    next_id: AtomicU64,
    heard: watch::Receiver<Heard>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Serialize)]
struct DialRequest<'a> {
    id: u64,
    targets: Vec<DialTarget<'a>>,
    seconds: f64,
}

#[derive(Deserialize)]
struct DialAnswer {
    id: u64,
    outcomes: Vec<DialOutcome>,
}

/// What has come from the script so far.
#[derive(Default)]
struct Heard {
    outcomes: HashMap<u64, Vec<DialOutcome>>,
    /// Why no more answers will come.
    end: Option<String>,
}

impl Dialer {
    pub async fn start(kube: &Kube, pod: &Pod) -> Result<Self> {
        let script = Request::ServeDials.attach(kube, pod).await?;
        Ok(Self::over(script, pod.name(), kube.timeout()))
    }

    fn over(script: Pipes, pod_name: &str, grace: Duration) -> Self {
        let Pipes { stdin, stdout, ended } = script;
        let (tell, heard) = watch::channel(Heard::default());
        let reader = tokio::spawn(async move {
            let end = match read_answers(stdout, &tell).await {
                Ok(()) => ended.await,
                Err(error) => format!("its output cannot be read: {error}"),
            };
            tell.send_modify(|heard| heard.end = Some(end));
        });
        Self {
            pod_name: pod_name.into(),
            grace,
            stdin: Mutex::new(stdin),
            next_id: AtomicU64::default(),
            heard,
            _reader: AbortOnDropHandle::new(reader),
        }
    }

    /// Tries many of `dials` at once, each for at most `limit`, and returns their outcomes in the same order.
    pub async fn dial(&self, dials: &[Dial], limit: Duration) -> Result<Vec<DialOutcome>> {
        let pod = &self.pod_name;
        let deadline = limit + self.grace;
        let mut outcomes = Vec::new();
        for batch in dials.chunks(MAX_DIALS_IN_A_REQUEST) {
            let answer = timeout(deadline, self.ask(batch, limit)).await;
            let answer = answer
                .with_context(|| format!("the probe in pod {pod} did not answer within {} s", deadline.as_secs()))??;
            ensure!(answer.len() == batch.len(), "the probe in pod {pod} skipped a target");
            outcomes.extend(answer);
        }
        Ok(outcomes)
    }

    async fn ask(&self, dials: &[Dial], limit: Duration) -> Result<Vec<DialOutcome>> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let request =
            DialRequest { id, targets: dials.iter().map(Dial::target).collect(), seconds: limit.as_secs_f64() };
        let line = serde_json::to_string(&request)? + "\n";
        // A write fails when the script has ended, and the reason for that end says more.
        let _ = self.stdin.lock().await.write_all(line.as_bytes()).await;

        let mut news = self.heard.clone();
        let heard = news.wait_for(|heard| heard.outcomes.contains_key(&id) || heard.end.is_some()).await?;
        let Some(outcomes) = heard.outcomes.get(&id) else {
            bail!("python3 in pod {} gave no answer: {}", self.pod_name, heard.end.as_deref().unwrap_or_default());
        };
        Ok(outcomes.clone())
    }
}

async fn read_answers(stdout: impl AsyncRead + Unpin, tell: &watch::Sender<Heard>) -> Result<()> {
    let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).lines();
    while let Some(line) = lines.next_line().await? {
        let answer: DialAnswer = serde_json::from_str(&line)?;
        tell.send_modify(|heard| {
            heard.outcomes.insert(answer.id, answer.outcomes);
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::net::Ipv4Addr;

    use tokio::io::{duplex, sink};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(3);
    const GRACE: Duration = Duration::from_secs(30);

    fn one_dial() -> [Dial; 1] {
        [Dial::tcp((Ipv4Addr::new(192, 0, 2, 1), 80))]
    }

    /// A dialer whose script prints `output`, and then exits with 1.
    fn printing(output: impl AsyncRead + Send + Unpin + 'static) -> Dialer {
        let ended = Box::pin(ready("exit code 1".into()));
        Dialer::over(Pipes { stdin: Box::new(sink()), stdout: Box::new(output), ended }, "a", GRACE)
    }

    #[tokio::test]
    async fn each_request_gets_its_own_answer_in_whatever_order_they_come() {
        let answers = concat!(r#"{"id":1,"outcomes":["reached"]}"#, "\n", r#"{"id":0,"outcomes":["silent"]}"#);
        let dialer = printing(answers.as_bytes());
        assert_eq!(dialer.dial(&one_dial(), LIMIT).await.unwrap(), [DialOutcome::Silent]);
        assert_eq!(dialer.dial(&one_dial(), LIMIT).await.unwrap(), [DialOutcome::Reached]);
    }

    #[tokio::test]
    async fn a_script_that_ends_or_answers_badly_is_an_error_and_no_denial() {
        let error = async |output: &'static str| {
            printing(output.as_bytes()).dial(&one_dial(), LIMIT).await.unwrap_err().to_string()
        };
        assert_eq!(error("").await, "python3 in pod a gave no answer: exit code 1");
        assert!(error("{}\n").await.contains("its output cannot be read"));
        assert_eq!(error(r#"{"id":0,"outcomes":[]}"#).await, "the probe in pod a skipped a target");
    }

    #[tokio::test(start_paused = true)]
    async fn a_script_that_hangs_is_an_error_and_no_denial() {
        let (_script, stdout) = duplex(1);
        let error = printing(stdout).dial(&one_dial(), LIMIT).await.unwrap_err();
        assert_eq!(error.to_string(), "the probe in pod a did not answer within 33 s");
    }
}
