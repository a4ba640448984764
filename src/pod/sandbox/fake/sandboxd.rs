//! A sandboxd whose files are in memory and whose commands are scripted. Both its APIs share one loopback port.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::json;
use tokio::net::TcpListener;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::pod::sandbox::process::{ExitEvent, InitEvent, ProcessEvent, START_PATH, StartRequest, StartResponse};

pub const POD_NAME: &str = "hands-pool-0";
pub const TOKEN: &str = "the-hands-token";

/// What a command prints, and how it ends.
#[derive(Clone, Default)]
pub struct Script {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub end: ScriptEnd,
}

#[derive(Clone, Copy)]
pub enum ScriptEnd {
    Exit(i32),
    /// The command runs until its caller hangs up.
    Hang,
    /// The connection breaks.
    Break,
}

impl Default for ScriptEnd {
    fn default() -> Self {
        Self::Exit(0)
    }
}

#[derive(Default)]
pub struct PodState {
    pub uid: String,
    pub uptime_seconds: u64,
    pub files: BTreeMap<String, Bytes>,
    pub is_full: bool,
    /// This many questions about the uptime fail before one is answered.
    pub failing_health_checks: u32,
    scripts: HashMap<String, Script>,
    /// Each running command holds a clone.
    running: Arc<()>,
}

type SharedState = Arc<Mutex<PodState>>;

pub struct FakeSandboxd {
    pub port: u16,
    state: SharedState,
}

impl FakeSandboxd {
    pub(super) async fn start() -> Self {
        let pod = PodState { uid: "first-pod".into(), uptime_seconds: 3600, ..PodState::default() };
        let state = Arc::new(Mutex::new(pod));
        let router = Router::new()
            .route("/v1/health", get(health))
            .route("/v1/metadata", get(metadata))
            .route("/v1/files/{*path}", get(read).put(write))
            .route(START_PATH, post(start))
            .layer(DefaultBodyLimit::disable())
            .with_state(state.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { port, state }
    }

    pub fn pod(&self) -> MutexGuard<'_, PodState> {
        self.state.lock().unwrap()
    }

    /// A command that has no script fails, as one that the shell cannot find does.
    pub fn script(&self, command: &str, script: Script) {
        self.pod().scripts.insert(command.into(), script);
    }

    pub fn running_commands(&self) -> usize {
        Arc::strong_count(&self.pod().running) - 1
    }
}

async fn health(State(pod): State<SharedState>) -> Response {
    let mut pod = pod.lock().unwrap();
    if pod.failing_health_checks > 0 {
        pod.failing_health_checks -= 1;
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "not now");
    }
    Json(json!({"status": "ok", "uptime_seconds": pod.uptime_seconds})).into_response()
}

async fn metadata(State(pod): State<SharedState>, headers: HeaderMap) -> Response {
    if !has_token(&headers) {
        return refusal(StatusCode::UNAUTHORIZED, "missing or invalid bearer token");
    }
    Json(json!({"env": {"SANDBOX_POD_NAME": POD_NAME, "SANDBOX_POD_UID": pod.lock().unwrap().uid}})).into_response()
}

async fn read(State(pod): State<SharedState>, Path(path): Path<String>) -> Response {
    let pod = pod.lock().unwrap();
    if let Some(content) = pod.files.get(&path) {
        return content.clone().into_response();
    }
    let folder = format!("{path}/");
    let describe = |(path, content): (&String, &Bytes)| {
        let name = path.strip_prefix(&folder)?;
        Some(json!({"name": name, "size": content.len(), "type": "file", "modified_at": "2023-11-14T22:13:20.5Z"}))
    };
    let entries: Vec<_> = pod.files.iter().filter_map(describe).collect();
    if entries.is_empty() {
        return refusal(StatusCode::NOT_FOUND, "no such file or directory");
    }
    Json(json!({"path": path, "entries": entries})).into_response()
}

async fn write(State(pod): State<SharedState>, Path(path): Path<String>, content: Bytes) -> Response {
    let mut pod = pod.lock().unwrap();
    if pod.is_full {
        return refusal(StatusCode::INSUFFICIENT_STORAGE, "no space left on device");
    }
    pod.files.insert(path, content);
    StatusCode::NO_CONTENT.into_response()
}

async fn start(State(pod): State<SharedState>, request: Request) -> Response {
    if !has_token(request.headers()) {
        return Status::unauthenticated("missing or invalid bearer token").into_http::<String>().into_response();
    }
    let service = tower::service_fn(move |request: tonic::Request<StartRequest>| {
        let command = request.into_inner().config.unwrap().command.pop().unwrap();
        std::future::ready(Ok::<_, Status>(tonic::Response::new(pod.lock().unwrap().run(&command))))
    });
    Grpc::new(ProstCodec::default()).server_streaming(service, request).await.into_response()
}

impl PodState {
    fn run(&self, command: &str) -> BoxStream<'static, Result<StartResponse, Status>> {
        let not_found = Script { end: ScriptEnd::Exit(127), ..Script::default() };
        let script = self.scripts.get(command).cloned().unwrap_or(not_found);
        let printed = stream::iter([
            Ok(ProcessEvent::Started(InitEvent { process_id: 1 })),
            Ok(ProcessEvent::Stdout(script.stdout.into())),
            Ok(ProcessEvent::Stderr(script.stderr.into())),
        ]);
        let end = stream::once(async move {
            // The server sends what was printed only when this stream has to wait.
            tokio::task::yield_now().await;
            match script.end {
                ScriptEnd::Exit(exit_code) => Ok(ProcessEvent::Exited(ExitEvent { exit_code })),
                ScriptEnd::Hang => std::future::pending().await,
                ScriptEnd::Break => Err(Status::unavailable("the pod has gone")),
            }
        });
        let running = self.running.clone();
        let respond = move |event: Result<ProcessEvent, Status>| {
            let _held_until_the_stream_is_dropped = &running;
            event.map(|event| StartResponse { event: Some(event) })
        };
        printed.chain(end).map(respond).boxed()
    }
}

fn has_token(headers: &HeaderMap) -> bool {
    headers.get(header::AUTHORIZATION).is_some_and(|value| *value == format!("Bearer {TOKEN}"))
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"message": message}))).into_response()
}
