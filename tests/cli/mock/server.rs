//! Serves a world on a loopback port. Every call is recorded and shown to the faults before it is answered.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::call::{Answer, Call};
use super::fault::{Effect, Fault};
use super::world::World;
use super::{aws, discovery, exec, kubernetes};

const WATCH_POLL: Duration = Duration::from_millis(10);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
struct Shared {
    world: Arc<Mutex<World>>,
    recorder: Arc<Mutex<Recorder>>,
}

#[derive(Default)]
struct Recorder {
    calls: Vec<Call>,
    faults: Vec<Fault>,
}

pub struct Server {
    pub url: String,
    shared: Shared,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start(mut world: World) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        world.account.endpoint = url.clone();
        let shared = Shared { world: Arc::new(Mutex::new(world)), recorder: Arc::default() };
        let router = Router::new().fallback(handle).with_state(shared.clone());
        let task = RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, shared, task }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.world.lock().unwrap()
    }

    /// Begins a new record, under these faults.
    pub fn record(&self, faults: Vec<Fault>) {
        *self.shared.recorder.lock().unwrap() = Recorder { calls: Vec::new(), faults };
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.recorder.lock().unwrap().calls.clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn handle(State(shared): State<Shared>, request: Parts, body: Bytes) -> Response {
    if let Some(call) = aws::parse(&request, &body) {
        let answer = shared.intercept(&call).await.unwrap_or_else(|| aws::answer(&mut shared.world(), &call));
        return answer.unwrap_or_else(|refusal| aws::refuse(&call, &refusal));
    }
    if let Some(parsed) = kubernetes::Request::parse(&request, &body) {
        let answer = match (shared.intercept(&parsed.call()).await, shared.outcome_of_exec(&request)) {
            (Some(fault), _) => fault,
            (None, Some(outcome)) => Ok(exec::answer(request, outcome)),
            (None, None) => shared.answer_kubernetes(parsed),
        };
        return answer.unwrap_or_else(|refusal| kubernetes::refuse(&refusal));
    }
    if let Some(kinds) = discovery::answer(request.uri.path()) {
        return Json(kinds).into_response();
    }
    if let Some(content) = shared.world().downloads.get(request.uri.path()) {
        return content.clone().into_response();
    }
    answer_docker(request.uri.path())
}

/// A Docker daemon that can be found, and can do nothing.
fn answer_docker(path: &str) -> Response {
    match path.rsplit('/').next() {
        Some("_ping") => "OK".into_response(),
        Some("version") => Json(json!({"Version": "28.0.0", "ApiVersion": "1.48"})).into_response(),
        Some("info") => Json(json!({"Architecture": "x86_64"})).into_response(),
        _ => axum::http::StatusCode::NOT_FOUND.into_response(),
    }
}

impl Shared {
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Records the call. Returns an answer if a fault takes the service's place.
    async fn intercept(&self, call: &Call) -> Option<Answer<Response>> {
        let effect = self.recorder.lock().unwrap().record(call)?;
        match effect {
            Effect::Refuse(refusal) => Some(Err(refusal)),
            Effect::Reply(document) => Some(Ok(Json(document).into_response())),
            Effect::Hang => std::future::pending().await,
            Effect::Disconnect => {
                let broken = futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("disconnected"))]);
                Some(Ok(Body::from_stream(broken).into_response()))
            }
            Effect::Race(change) => {
                change(&mut self.world());
                None
            }
        }
    }

    fn outcome_of_exec(&self, request: &Parts) -> Option<exec::Outcome> {
        self.world().outcome_of(&exec::command(request)?)
    }

    fn answer_kubernetes(&self, request: kubernetes::Request) -> Answer<Response> {
        if request.is_watch() {
            return Ok(self.watch(request));
        }
        if request.is_for_a_log() {
            return Ok(self.world().pod_log.clone().into_response());
        }
        Ok(Json(request.answer(&mut self.world())?).into_response())
    }

    fn watch(&self, request: kubernetes::Request) -> Response {
        let lines = futures::stream::unfold((self.clone(), request), async |(shared, mut request)| {
            loop {
                let event = request.next_event(&shared.world().cluster);
                match event {
                    Some(event) => return Some((Ok::<_, Infallible>(format!("{event}\n")), (shared, request))),
                    None => tokio::time::sleep(WATCH_POLL).await,
                }
            }
        });
        Body::from_stream(lines).into_response()
    }
}

impl Recorder {
    fn record(&mut self, call: &Call) -> Option<Effect> {
        let effect =
            self.faults.iter_mut().find_map(|fault| fault.strikes(call, &self.calls).then(|| fault.effect.clone()));
        self.calls.push(Call { faulted: effect.is_some(), ..call.clone() });
        effect
    }
}
