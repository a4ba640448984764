//! A `Kube` whose API server is a function, for tests.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Method;
use kube::client::Body;
use serde::Serialize;
use serde_json::{Value, json};

use super::client::Kube;

pub const TIMEOUT: Duration = Duration::from_secs(30);

/// A request that the mock received.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    /// The query, with its escapes decoded.
    pub query: String,
    pub body: Value,
}

impl Call {
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }
}

pub enum Answer {
    Body {
        status: u16,
        body: String,
    },
    /// The server never answers.
    Silence,
}

impl Answer {
    pub fn ok(object: impl Serialize) -> Self {
        Self::Body { status: 200, body: json!(object).to_string() }
    }

    pub fn list<T: Serialize>(items: impl IntoIterator<Item = T>) -> Self {
        let items: Vec<T> = items.into_iter().collect();
        Self::ok(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
    }

    /// A watch that gives these events, such as `("MODIFIED", claim)`, and then ends.
    pub fn events<T: Serialize>(events: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        let lines = events.into_iter().map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object})));
        Self::Body { status: 200, body: lines.collect() }
    }

    /// An error in the API server's own form.
    pub fn refusal(status: u16, reason: &str) -> Self {
        let body = json!({"kind": "Status", "status": "Failure", "code": status, "reason": reason, "message": reason});
        Self::Body { status, body: body.to_string() }
    }
}

/// The requests so far, in order.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Call>>>);

impl Calls {
    pub fn all(&self) -> Vec<Call> {
        self.0.lock().unwrap().clone()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.all().into_iter().filter(|call| call.method != Method::GET).collect()
    }
}

/// A client whose every request is recorded and then answered by `server`.
pub fn kube(server: impl FnMut(&Call) -> Answer + Send + 'static) -> (Kube, Calls) {
    let server = Arc::new(Mutex::new(server));
    let calls = Calls::default();
    let recorded = calls.clone();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let server = server.clone();
        let recorded = recorded.clone();
        async move {
            let call = read_call(request).await;
            recorded.0.lock().unwrap().push(call.clone());
            let answer = server.lock().unwrap()(&call);
            let Answer::Body { status, body } = answer else { return std::future::pending().await };
            Ok::<_, Infallible>(http::Response::builder().status(status).body(Body::from(body.into_bytes())).unwrap())
        }
    });
    (Kube::new(kube::Client::new(service, "default"), TIMEOUT), calls)
}

async fn read_call(request: http::Request<Body>) -> Call {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.unwrap();
    let query = percent_encoding::percent_decode_str(head.uri.query().unwrap_or_default());
    Call {
        method: head.method,
        path: head.uri.path().to_owned(),
        query: query.decode_utf8_lossy().trim_start_matches('&').to_owned(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    }
}
