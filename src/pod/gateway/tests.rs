//! A real client, the real relay and the gateway, in front of origins of the test's own on loopback ports.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HOST, RANGE};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::authority::Authority;
use super::forward::Forwarder;
use super::proxy::Proxy;
use super::push::tests::push_of;
use crate::pod::egress::{Broker, EgressConfig};
use crate::pod::gate::{Enforcement, Gate, MAX_LOG_BYTES};
use crate::pod::journal::memory::MemorySink;
use crate::pod::rules::RulesSource;
use crate::pod::sandbox::fake::eventually;
use crate::pod::tunnel::Connection;
use crate::pod::tunnel::tests::LocalRelay;
use crate::shared::config::{Destination, EgressOrigin};
use crate::shared::names::GATEWAY_HEADER;
use crate::shared::rules::Rules;
use crate::shared::tools::Denial;

const CREDENTIAL: &str = "Bearer Zq81xT0pLm44vB7w";
const POLICY: &str = r#"permit (principal, action, resource);
    @id("no_admin") @description("Keep out.") forbid (principal, action == Bh::Action::"sandbox_request", resource)
    when { context.input.path like "/admin*" || (context.input.path == "/small" && context.input.bytes > 10) };"#;
const HOUR: Duration = Duration::from_secs(3600);

/// Each request that any origin has got: its method, its target and any credential.
type Requests = Arc<Mutex<Vec<String>>>;

async fn start_origin(authority: Option<&Authority>, requests: &Requests) -> Destination {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let acceptor = authority.map(|authority| TlsAcceptor::from(authority.server_for("localhost").unwrap()));
    let requests = requests.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let connection: Box<dyn Connection> = match &acceptor {
                Some(acceptor) => match acceptor.accept(socket).await {
                    Ok(secured) => Box::new(secured),
                    Err(_) => continue,
                },
                None => Box::new(socket),
            };
            let requests = requests.clone();
            let service = service_fn(move |request| answer(request, requests.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service));
        }
    });
    Destination { tls: authority.is_some(), host: "localhost".into(), port, private: true, ..Destination::default() }
}

/// Answers with the request's body, unless the end of the path asks for something else.
async fn answer(request: Request<Incoming>, requests: Requests) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let credential = header(AUTHORIZATION);
    requests.lock().unwrap().push(format!("{} {} {credential}", head.method, head.uri).trim_end().into());
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let response = Response::builder().header("set-cookie", "id=1").header(GATEWAY_HEADER, "forged");
    let response = match head.uri.path().rsplit('/').next().unwrap() {
        "echo" => response.body(format!("got\n{credential}").into()),
        "slow" => {
            tokio::time::sleep(Duration::from_millis(300)).await;
            response.body(Full::default())
        }
        "header" => response.header("x-echo", credential).body(Full::default()),
        "gzip" => {
            let asked = format!("{} {}", header(ACCEPT_ENCODING), header(RANGE));
            response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_ENCODING, "gzip").body(asked.into())
        }
        _ => response.body(body.into()),
    };
    Ok(response.unwrap())
}

struct Fixture {
    /// This origin has a credential for `/team`, and takes a push to `agent/*`.
    git: String,
    /// This origin has no TLS, and takes writes.
    plain: String,
    /// Nobody that the brain trusts has signed this origin's certificate.
    forged: String,
    unnamed: String,
    requests: Requests,
    audit: MemorySink,
    proxy: Arc<Proxy>,
    relay: LocalRelay,
    client: reqwest::Client,
    folder: TempDir,
}

impl Fixture {
    async fn start() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let requests = Requests::default();
        let trusted = Authority::new(HOUR).unwrap();
        let git = Destination {
            credential: Some("GIT".into()),
            credential_paths: vec!["/team".into()],
            ..start_origin(Some(&trusted), &requests).await
        };
        let hands_egress = vec![
            EgressOrigin { destination: git, write: false, branches: vec!["agent/*".into()] },
            EgressOrigin { destination: start_origin(None, &requests).await, write: true, branches: Vec::new() },
            EgressOrigin {
                destination: start_origin(Some(&Authority::new(HOUR).unwrap()), &requests).await,
                ..EgressOrigin::default()
            },
        ];
        let [git, plain, forged] = [0, 1, 2].map(|index| hands_egress[index].destination.origin());

        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("GIT"), format!("Authorization: {CREDENTIAL}")).unwrap();
        let broker = Broker::new(EgressConfig {
            credentials_folder: folder.path().into(),
            token_file: "no-token".into(),
            api_server: None,
            roots: vec![CertificateDer::from_pem_slice(trusted.certificate().as_bytes()).unwrap()],
        });
        let initial = Rules { hands_egress, ..Rules::with_policy(POLICY) };
        let rules = RulesSource { file: folder.path().join("rules"), initial, role: Default::default() };
        let audit = MemorySink::default();
        let gate = Gate::new("chat".parse().unwrap(), rules, Enforcement::Policed, audit.clone());
        let forwarder = Forwarder::new(gate.into(), broker.into(), HOUR);
        let proxy = Arc::new(Proxy {
            forwarder: forwarder.into(),
            claim: "work".parse().unwrap(),
            authority: Authority::new(HOUR).unwrap(),
            denials: Arc::default(),
        });
        let serving = proxy.clone();
        let relay = LocalRelay::start(move |connection| serving.clone().serve(connection)).await;
        let client = reqwest::Client::builder()
            .proxy(reqwest::Proxy::all(format!("http://{}", relay.address)).unwrap())
            .tls_certs_only([reqwest::Certificate::from_pem(proxy.authority.certificate().as_bytes()).unwrap()])
            .build()
            .unwrap();
        let unnamed = start_origin(Some(&trusted), &requests).await.origin();
        Self { git, plain, forged, unnamed, requests, audit, proxy, relay, client, folder }
    }

    async fn get(&self, origin: &str, target: &str) -> reqwest::Response {
        self.client.get(format!("{origin}{target}")).send().await.unwrap()
    }

    async fn push(&self, references: &[&str]) -> reqwest::Response {
        let request = self.client.post(format!("{}/team/app.git/git-receive-pack", self.git));
        let request = request.header(CONTENT_TYPE, "application/x-git-receive-pack-request");
        request.body(push_of(references)).send().await.unwrap()
    }

    /// Sends bytes as they are, and returns all that comes back before the connection is closed.
    async fn send_raw(&self, bytes: &[u8]) -> String {
        let mut socket = self.relay.connect().await;
        socket.write_all(bytes).await.unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).await.unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    #[track_caller]
    fn only_denial(&self) -> Denial {
        let [denial] = self.proxy.denials.take().try_into().unwrap();
        denial
    }

    fn log(&self) -> Vec<String> {
        self.audit.records().iter().map(|record| format!("{:?} {}", record.event, record.decision)).collect()
    }
}

#[tokio::test]
async fn a_request_arrives_as_written_with_the_credential_of_its_path_and_is_recorded() {
    let test = Fixture::start().await;
    let response = test.get(&test.git, "/team%2fa+b?token=s3cret").await;
    assert_eq!(response.status(), 200);
    assert!(!response.headers().contains_key(GATEWAY_HEADER) && !response.headers().contains_key("set-cookie"));
    assert!(test.get(&test.git, "/public").await.headers().contains_key("set-cookie"));
    assert_eq!(test.take_requests(), [format!("GET /team%2fa+b?token=s3cret {CREDENTIAL}"), "GET /public".into()]);

    let outcome = &test.audit.records()[1];
    let port = test.git.parse::<url::Url>().unwrap().port();
    let input = json!({
        "sandbox_claim_name": "work", "host": "localhost", "port": port, "method": "GET", "path": "/team/a+b",
        "query": "token=removed", "bytes": 0,
    });
    assert_eq!(
        json!([outcome.tool, outcome.input, outcome.output]),
        json!(["sandbox_request", input, {"status": 200}])
    );
}

#[tokio::test]
async fn bodies_of_any_size_pass_unchanged_with_ranges_and_compression() {
    let test = Fixture::start().await;
    let mut body = vec![0; 5 << 20];
    fastrand::Rng::with_seed(18).fill(&mut body);
    let chunks: Vec<Result<Vec<u8>, Infallible>> = body.chunks(100_000).map(|chunk| Ok(chunk.to_vec())).collect();
    let chunked = reqwest::Body::wrap_stream(futures::stream::iter(chunks));
    let mirrored = test.client.put(format!("{}/a", test.plain)).body(chunked).send().await.unwrap();
    assert!(mirrored.bytes().await.unwrap() == body);

    let fetch = test.client.post(format!("{}/team/git-upload-pack", test.git));
    let fetch = fetch.header(CONTENT_TYPE, "application/x-git-upload-pack-request").body(body[..300_000].to_vec());
    assert!(fetch.send().await.unwrap().bytes().await.unwrap() == body[..300_000]);

    let part = test.client.get(format!("{}/gzip", test.git)).header(ACCEPT_ENCODING, "gzip").header(RANGE, "bytes=2-");
    let part = part.send().await.unwrap();
    assert_eq!(
        (part.status(), &part.headers()[CONTENT_ENCODING]),
        (StatusCode::PARTIAL_CONTENT, &"gzip".parse().unwrap())
    );
    assert_eq!(part.text().await.unwrap(), "gzip bytes=2-");
}

#[tokio::test]
async fn a_credential_that_an_origin_sends_back_never_reaches_the_sandbox() {
    let test = Fixture::start().await;
    assert!(!test.get(&test.git, "/team/header").await.headers().contains_key("x-echo"));
    assert!(test.only_denial().reason.contains("holds a credential"));

    let echo = async { test.client.get(format!("{}/team/echo", test.git)).send().await?.text().await };
    assert!(echo.await.is_err());
    assert!(test.only_denial().reason.contains("holds a credential"));

    assert_eq!(test.get(&test.git, "/team/gzip").await.status(), 502);
    assert!(test.only_denial().reason.contains("compressed"));
}

#[tokio::test]
async fn an_unnamed_origin_and_a_write_are_refused_with_the_setting_that_would_allow_them() {
    let test = Fixture::start().await;
    for _ in 0..2 {
        assert!(test.client.get(&test.unnamed).send().await.is_err());
    }
    let unnamed = test.only_denial();
    assert_eq!((unnamed.count, unnamed.to_allow), (2, Some(format!("add {} to HANDS_EGRESS", test.unnamed))));

    let write = test.client.delete(format!("{}/a?token=s3cret", test.git)).send().await.unwrap();
    assert_eq!(
        (write.status(), &write.headers()[GATEWAY_HEADER]),
        (StatusCode::FORBIDDEN, &"refused".parse().unwrap())
    );
    assert!(write.text().await.unwrap().contains("put `write` after"));
    assert_eq!(test.only_denial().request, format!("DELETE {}/a", test.git));

    assert_eq!(test.take_requests(), [""; 0]);
    assert_eq!(test.log(), ["Decision refuse"; 3]);
}

#[tokio::test]
async fn a_push_passes_only_if_all_its_branches_are_allowed() {
    let test = Fixture::start().await;
    assert_eq!(test.push(&["refs/heads/agent/a", "refs/heads/main"]).await.status(), 403);
    assert!(test.only_denial().to_allow.unwrap().starts_with("put `push=main` after"));
    assert_eq!(test.take_requests(), [""; 0]);

    let allowed = ["refs/heads/agent/a"];
    assert_eq!(test.push(&allowed).await.text().await.unwrap(), push_of(&allowed));
}

#[tokio::test]
async fn the_policy_sees_through_any_spelling_and_a_body_of_unknown_length_passes_no_limit() {
    let test = Fixture::start().await;
    assert_eq!(test.get(&test.git, "//%61dmin").await.status(), 403);
    let denial = test.only_denial();
    assert!(denial.reason.ends_with("(rule: no_admin). Keep out."), "{denial:?}");

    let post = |body: reqwest::Body| test.client.post(format!("{}/small", test.plain)).body(body).send();
    let chunked = reqwest::Body::wrap_stream(futures::stream::iter([Ok::<_, Infallible>("a")]));
    assert_eq!(post(chunked).await.unwrap().status(), 403);
    assert_eq!(post("a".into()).await.unwrap().status(), 200);
    assert_eq!(test.take_requests(), ["POST /small"]);
}

#[tokio::test]
async fn a_request_cannot_name_another_host_or_method_than_the_one_that_was_judged() {
    let test = Fixture::start().await;
    for (name, value) in
        [(HOST.as_str(), "other.example"), ("x-http-method-override", "DELETE"), ("upgrade", "websocket")]
    {
        assert_eq!(test.client.get(&test.git).header(name, value).send().await.unwrap().status(), 403, "{name}");
    }
    let authority = test.plain.strip_prefix("http://").unwrap();
    let inside =
        |request| format!("CONNECT {authority} HTTP/1.1\r\n\r\n{request} HTTP/1.1\r\nconnection: close\r\n\r\n");
    for request in ["GET http://other.example/", "CONNECT other.example:80", "TRACE /", "GET /a/../b", "OPTIONS *"] {
        let answer = test.send_raw(inside(request).as_bytes()).await;
        assert!(answer.contains("403 Forbidden"), "{request}: {answer}");
    }
    assert_eq!(test.take_requests(), [""; 0]);

    test.send_raw(inside("GET /control").as_bytes()).await;
    assert_eq!(test.take_requests(), ["GET /control"]);
}

#[tokio::test]
async fn an_origins_certificate_and_address_are_checked_under_the_rules_of_the_moment() {
    let test = Fixture::start().await;
    assert_eq!(test.get(&test.forged, "/").await.headers()[GATEWAY_HEADER], "failed");
    assert!(test.only_denial().reason.contains("certificate"));

    assert_eq!(test.get(&test.git, "/before").await.status(), 200);
    let mut rules = test.proxy.forwarder.gate.rules.initial.clone();
    rules.hands_egress[0].destination.private = false;
    std::fs::write(test.folder.path().join("rules"), json!(rules).to_string()).unwrap();
    assert_eq!(test.get(&test.git, "/after").await.status(), 403);
    assert!(test.only_denial().reason.contains("loopback"));
    assert_eq!(test.take_requests(), ["GET /before"]);
}

#[tokio::test]
async fn a_session_whose_log_is_full_adds_nothing_to_it() {
    let test = Fixture::start().await;
    assert_eq!(test.get(&test.git, "/").await.status(), 200);
    test.audit.set_length(MAX_LOG_BYTES);
    assert_eq!(test.get(&test.git, "/").await.status(), 403);
    assert!(test.client.get(&test.unnamed).send().await.is_err());
    assert!(test.only_denial().reason.contains("only a new session"));
    assert_eq!(test.log(), ["Decision allow", "Outcome allow"]);
}

#[tokio::test]
async fn a_program_that_hangs_up_does_not_hide_its_requests_outcome() {
    let test = Fixture::start().await;
    let mut socket = test.relay.connect().await;
    socket.write_all(format!("GET {}/slow HTTP/1.1\r\n\r\n", test.plain).as_bytes()).await.unwrap();
    eventually("the request to arrive", || !test.take_requests().is_empty()).await;
    drop(socket);
    eventually("its outcome", || test.log().len() == 2).await;
    assert_eq!(test.audit.records()[1].output, json!({"status": 200}));
}

#[tokio::test]
async fn input_past_a_limit_is_refused() {
    let test = Fixture::start().await;
    assert_eq!(test.get(&test.git, &"/a".repeat(5000)).await.status(), 403);
    let long_head = format!("GET {}/ HTTP/1.1\r\na: {}\r\n\r\n", test.plain, "a".repeat(200_000));
    assert!(test.send_raw(long_head.as_bytes()).await.starts_with("HTTP/1.1 431"));
    assert_eq!(test.take_requests(), [""; 0]);
}

#[tokio::test]
async fn no_damaged_request_reaches_an_origin_as_a_write_or_without_a_record() {
    let test = Fixture::start().await;
    let mut rules = test.proxy.forwarder.gate.rules.initial.clone();
    rules.hands_egress[1].write = false;
    std::fs::write(test.folder.path().join("rules"), json!(rules).to_string()).unwrap();
    let smuggled = "DELETE /x HTTP/1.1\r\nhost: a\r\n\r\n";
    let read = format!("POST {}/-/npm/v1/security/audits HTTP/1.1\r\n", test.plain);
    let honest = [
        format!("{read}content-length: {}\r\n\r\n{smuggled}", smuggled.len()),
        format!("{read}content-length: 1\r\ntransfer-encoding: chunked\r\n\r\n1f\r\n{smuggled}\r\n0\r\n\r\n"),
        format!("{read}connection: content-length\r\ncontent-length: {}\r\n\r\n{smuggled}", smuggled.len()),
    ];
    let mut random = fastrand::Rng::with_seed(18);
    let send = async |bytes: Vec<u8>| {
        let mut socket = test.relay.connect().await;
        socket.write_all(&bytes).await.unwrap();
        // A request that is left incomplete gets no answer.
        let _ = tokio::time::timeout(Duration::from_millis(500), socket.read(&mut [0])).await;
    };
    for _ in 0..10 {
        let damaged = (0..40).map(|_| {
            let mut bytes = random.choice(&honest).unwrap().clone().into_bytes();
            for _ in 0..random.usize(..3) {
                let place = random.usize(..bytes.len());
                bytes.splice(place..place + random.usize(..2), random.choice(*b"\r\n \0:;019/%\xff"));
            }
            send(bytes)
        });
        futures::future::join_all(damaged).await;
    }
    assert_eq!(test.get(&test.plain, "/control").await.status(), 200);

    let requests = test.take_requests();
    let is_read = |request: &String| request == "POST /-/npm/v1/security/audits" || request == "GET /control";
    assert!(requests.len() > 1 && requests.iter().all(is_read), "{requests:?}");
    assert!(requests.len() <= test.audit.records().iter().filter(|record| record.awaits_outcome()).count());
}
