//! Claude Code's command line, and turns of an agent that is a shell script.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::adapter::Agent;
use super::claude::ClaudeCode;
use super::process::run_turn;
use super::process_group::TurnControls;
use crate::shared::ids::ConversationId;
use crate::shared::link::agent::{AgentEvent, AgentOutcome, HandsStatus};
use crate::shared::link::claude_stream;
use crate::shared::link::jobs::{AgentExit, EventFormat, Turn};
use crate::shared::link::protocol::Reply;

const PATIENCE: Duration = Duration::from_secs(30);

fn claude() -> ClaudeCode {
    ClaudeCode::new("claude", Path::new("/home/brain"), "/workspace")
}

fn turn() -> Turn {
    Turn::new("hello".into(), "talk".parse().unwrap())
}

fn arguments(turn: &Turn) -> String {
    let command = claude().command(turn);
    command.as_std().get_args().map(|argument| argument.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

#[test]
fn claude_code_starts_or_resumes_a_conversation_within_its_limits() {
    let always = "-p --verbose --input-format stream-json --output-format stream-json --system-prompt-snapshot off";
    assert_eq!(arguments(&turn()), format!("{always} --session-id talk"));
    let later =
        Turn { resume: true, max_turns: Some(3), max_budget_usd: Some(0.5), briefing: Some("Hi.".into()), ..turn() };
    let expected = format!("{always} --resume talk --max-turns 3 --max-budget-usd 0.5 --append-system-prompt Hi.");
    assert_eq!(arguments(&later), expected);
}

#[test]
fn a_prompt_is_never_one_of_claude_codes_commands() {
    let content = |prompt| serde_json::from_str::<Value>(&claude().input(prompt)).unwrap()["message"]["content"].take();
    assert_eq!(content("/heapdump"), " /heapdump");
    assert_eq!(content("a/b\n\"c\""), "a/b\n\"c\"");
}

#[test]
fn claude_code_files_a_conversation_under_its_working_folder() {
    let file = claude().conversation_file(&turn().conversation);
    assert_eq!(file, Path::new("/home/brain/.claude/projects/-workspace/talk.jsonl"));
}

/// Shell functions that print lines as Claude Code does. `pass` answers the request for tools and reads the prompt.
const FUNCTIONS: &str = r#"
    servers='"mcp_servers":[{"name":"hands","status":"connected"}]'
    announce() { echo '{"type":"system","subtype":"init",'$servers',"tools":["'$1'"]}'; }
    finish() { echo '{"type":"result","subtype":"'$1'","result":"the end"}'; }
    pass() { read request; announce mcp__hands__x; finish success; read prompt; }
"#;

/// An agent that is a shell script. What it says is a line with a JSON string.
struct Script(&'static str);

impl Agent for Script {
    fn name(&self) -> &'static str {
        "the script"
    }

    fn command(&self, _: &Turn) -> Command {
        let mut command = Command::new("/bin/sh");
        command.env_clear().env("PATH", "/usr/bin:/bin").arg("-c").arg(format!("{FUNCTIONS}{}", self.0));
        command
    }

    fn tools_request(&self) -> String {
        "tools?\n".into()
    }

    fn input(&self, prompt: &str) -> String {
        format!("{prompt}\n")
    }

    fn events(&self, line: &Value) -> Vec<AgentEvent> {
        match line.as_str() {
            Some(text) => vec![AgentEvent::Text(text.into())],
            None => claude_stream::events(line),
        }
    }

    fn conversation_file(&self, _: &ConversationId) -> PathBuf {
        PathBuf::new()
    }

    fn transcript_folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

struct RunningScript {
    replies: mpsc::UnboundedReceiver<Reply>,
    interrupt: CancellationToken,
    pause: watch::Sender<bool>,
    exit: JoinHandle<AgentExit>,
}

impl RunningScript {
    fn start(script: &'static str, turn: Turn) -> Self {
        let (sender, replies) = mpsc::unbounded_channel();
        let (pause, paused) = watch::channel(false);
        let interrupt = CancellationToken::new();
        let controls = TurnControls { interrupt: interrupt.clone(), paused };
        let exit = tokio::spawn(async move {
            let send = |reply| sender.send(reply).unwrap();
            run_turn(&Script(script), turn, &crate::pod::sandbox::fake::session("s-1"), controls, send).await.unwrap()
        });
        Self { replies, interrupt, pause, exit }
    }

    /// Waits for the end of the turn, and returns its events and the script's exit.
    async fn finish(mut self) -> (Vec<AgentEvent>, AgentExit) {
        let exit = timeout(PATIENCE, self.exit).await.unwrap().unwrap();
        let mut events = Vec::new();
        while let Some(Reply::Event(event)) = self.replies.recv().await {
            events.push(event);
        }
        (events, exit)
    }

    async fn said(&mut self) -> String {
        match timeout(PATIENCE, self.replies.recv()).await.unwrap() {
            Some(Reply::Event(AgentEvent::Text(text))) => text,
            other => panic!("{other:?} came in place of a text"),
        }
    }
}

/// Waits until `ps` gives a state for the process that `is_wanted` accepts. The state of one that is gone is empty.
async fn wait_for_state(pid: &str, is_wanted: impl Fn(&str) -> bool) {
    let reached = async {
        loop {
            let ps = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().await.unwrap();
            if is_wanted(String::from_utf8_lossy(&ps.stdout).trim()) {
                return;
            }
        }
    };
    timeout(PATIENCE, reached).await.unwrap();
}

#[tokio::test]
async fn an_agent_gets_its_prompt_and_session_and_reports_its_end() {
    let script = r#"pass; echo not json; echo "\"$prompt$(cat) $BH_SESSION $BH_SANDBOX\""; echo oops >&2; exit 3"#;
    let mut running = RunningScript::start(script, Turn { sandbox: "c-1".parse().ok(), ..turn() });
    assert_eq!(running.said().await, "hello s-1 c-1");
    assert_eq!(running.exit.await.unwrap(), AgentExit { exit_code: Some(3), stderr: "oops".into() });
}

#[tokio::test]
async fn an_operator_that_asks_for_no_format_gets_the_agents_own_lines() {
    let mut running = RunningScript::start(r#"pass; echo '{"a":1}'"#, Turn { events: EventFormat::Native, ..turn() });
    assert_eq!(running.replies.recv().await, Some(Reply::NativeEvent(json!({"a": 1}))));
}

fn started_with_bash() -> AgentEvent {
    AgentEvent::Started { hands: HandsStatus::Connected, foreign_tools: vec!["Bash".into()] }
}

// In these scripts, `cat >&2` shows whatever input follows the request for tools.

#[tokio::test]
async fn an_agent_with_a_tool_of_its_own_never_gets_its_prompt() {
    let script = "read request; announce Bash; finish success; cat >&2";
    let (events, exit) = RunningScript::start(script, turn()).finish().await;
    assert_eq!(events, [started_with_bash()]);
    assert_eq!(exit.stderr, "");
}

#[tokio::test]
async fn an_agent_without_its_hands_never_gets_its_prompt() {
    let script = r#"read request; servers='"mcp_servers":[]'; announce mcp__hands__x; finish success; cat >&2"#;
    let (events, exit) = RunningScript::start(script, turn()).finish().await;
    assert!(matches!(events[..], [AgentEvent::Started { hands: HandsStatus::NotConnected { .. }, .. }]), "{events:?}");
    assert_eq!(exit.stderr, "");
}

#[tokio::test]
async fn an_agent_that_announces_no_tools_never_gets_its_prompt_and_gives_no_answer() {
    for script in ["read request; finish success; cat >&2", "read request; exec >&-; cat >&2"] {
        let (events, exit) = RunningScript::start(script, turn()).finish().await;
        assert_eq!(events, []);
        assert_eq!(exit.stderr, "");
    }
}

#[tokio::test]
async fn a_failure_before_the_prompt_is_reported() {
    let (events, exit) = RunningScript::start("read request; finish error; cat >&2", turn()).finish().await;
    let [AgentEvent::Finished(result)] = &events[..] else { panic!("{events:?} is no result") };
    assert_eq!(result.outcome, AgentOutcome::Failed("the end".into()));
    assert_eq!(exit.stderr, "");
}

#[tokio::test]
async fn an_agent_that_gains_a_tool_after_its_prompt_is_killed() {
    let (events, exit) = RunningScript::start("pass; announce Bash; sleep 100", turn()).finish().await;
    assert_eq!(events, [started_with_bash()]);
    assert_eq!(exit.exit_code, None);
}

#[tokio::test]
async fn an_interrupted_agent_has_time_for_its_last_words() {
    let script = r#"pass; trap 'echo \"spent\"; exit 0' INT; echo \"ready\"; while :; do sleep 0.05; done"#;
    let mut running = RunningScript::start(script, turn());
    running.said().await;
    running.interrupt.cancel();
    assert_eq!(running.said().await, "spent");
}

#[tokio::test]
async fn an_agent_that_ignores_an_interrupt_is_killed() {
    let mut running = RunningScript::start(r#"pass; trap '' INT; echo \"ready\"; sleep 100"#, turn());
    running.said().await;
    tokio::time::pause();
    running.interrupt.cancel();
    assert_eq!(running.exit.await.unwrap().exit_code, None);
}

#[tokio::test]
async fn an_agent_is_paused_and_resumed() {
    let mut running = RunningScript::start(r#"pass; echo \"$$\"; exec sleep 100"#, turn());
    let pid = running.said().await;
    running.pause.send_replace(true);
    wait_for_state(&pid, |state| state.starts_with('T')).await;
    running.pause.send_replace(false);
    wait_for_state(&pid, |state| state.starts_with('S')).await;
}

#[tokio::test]
async fn dropping_a_turn_kills_what_the_agent_started() {
    let mut running = RunningScript::start(r#"pass; sleep 100 & echo \"$!\"; wait"#, turn());
    let pid = running.said().await;
    running.exit.abort();
    wait_for_state(&pid, |state| state.is_empty() || state.starts_with('Z')).await;
}
