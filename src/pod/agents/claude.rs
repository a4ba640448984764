//! One turn of Claude Code, as a supervised child.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::pod::sandbox::Session;
use crate::shared::link::Link;
use crate::shared::link::protocol::{Reply, Turn};
use crate::shared::text::shorten;

const GRACE: Duration = Duration::from_secs(3);

/// Kills Claude Code and its MCP server, however the turn ends.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

fn command(turn: &Turn, session: &Session) -> Command {
    let mut command = Command::new("claude");
    command.args(["-p", "--output-format", "stream-json", "--verbose"]);
    // Otherwise a resumed conversation keeps its first briefing, which may name a sandbox that has expired.
    command.args(["--system-prompt-snapshot", "off"]);
    command.args([if turn.resume { "--resume" } else { "--session-id" }, &turn.conversation]);
    let options = [
        ("--max-turns", turn.max_turns.map(|turns| turns.to_string())),
        ("--max-budget-usd", turn.max_budget_usd.map(|budget| budget.to_string())),
        ("--append-system-prompt", turn.briefing.clone()),
    ];
    for (flag, value) in options {
        command.args(value.iter().flat_map(|value| [flag, value]));
    }
    command.envs(turn.sandbox.iter().map(|claim| (Session::PINNED_VARIABLE, claim)));
    command.env(Session::ID_VARIABLE, &session.id).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A leading slash would run one of Claude Code's own commands, such as `/heapdump`.
fn as_plain_text(prompt: &str) -> String {
    if prompt.starts_with('/') { format!(" {prompt}") } else { prompt.to_owned() }
}

pub async fn run(
    turn: Turn,
    link: &Link,
    session: &Session,
    interrupt: CancellationToken,
    mut paused: watch::Receiver<bool>,
) -> Result<Value> {
    let mut child = command(&turn, session).spawn().context("start Claude Code")?;
    let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)).context("Claude Code has no process id")?);
    let (mut stdin, stdout, mut stderr) = (
        child.stdin.take().context("no stdin")?,
        child.stdout.take().context("no stdout")?,
        child.stderr.take().context("no stderr")?,
    );
    // If it exits without reading, its own words on stderr say more than a broken pipe.
    let prompt = async move { stdin.write_all(as_plain_text(&turn.prompt).as_bytes()).await.ok() };
    let events = async {
        let mut lines = BufReader::new(stdout).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            if let Ok(event) = serde_json::from_slice(&line) {
                link.send(&Reply::Agent(event));
            }
        }
    };
    let mut complaints = Vec::new();
    let signals = async {
        let follow_pauses = async {
            while paused.changed().await.is_ok() {
                let _ = kill_process(group.0, if *paused.borrow() { Signal::STOP } else { Signal::CONT });
            }
        };
        interrupt.run_until_cancelled(follow_pauses).await;
        let _ = kill_process(group.0, Signal::INT);
        tokio::time::sleep(GRACE).await;
        let _ = kill_process_group(group.0, Signal::KILL);
        std::future::pending().await
    };
    let status = tokio::select! {
        (_, (), _, status) = async { tokio::join!(prompt, events, stderr.read_to_end(&mut complaints), child.wait()) } => status?,
        never = signals => never,
    };
    Ok(json!({"exit_code": status.code(), "stderr": shorten(String::from_utf8_lossy(&complaints).trim(), 2000)}))
}
