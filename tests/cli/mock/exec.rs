//! Commands in pods, as far as each has a fixed answer. They travel over a WebSocket, whose messages name a channel.

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::SinkExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

const STDOUT: u8 = 1;
const STATUS: u8 = 3;

#[derive(Clone)]
pub enum Outcome {
    Prints(String),
    Fails,
}

/// The command that a request asks to run, if it is an `exec`.
pub fn command(request: &Parts) -> Option<String> {
    let query = url::form_urlencoded::parse(request.uri.query()?.as_bytes());
    let words: Vec<_> = query.filter(|(name, _)| name == "command").map(|(_, word)| word).collect();
    request.uri.path().ends_with("/exec").then(|| words.join(" "))
}

pub fn answer(mut request: Parts, outcome: Outcome) -> Response {
    let upgrade: OnUpgrade = request.extensions.remove().unwrap();
    tokio::spawn(async move {
        let connection = TokioIo::new(upgrade.await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, None).await;
        let (stdout, status) = match outcome {
            Outcome::Prints(text) => (text, json!({"status": "Success"})),
            Outcome::Fails => (String::new(), json!({"status": "Failure", "message": "exit status 2"})),
        };
        for (channel, text) in [(STDOUT, stdout), (STATUS, status.to_string())] {
            // `bh` may have given up on the command.
            let _ = socket.send(Message::binary([&[channel], text.as_bytes()].concat())).await;
        }
        let _ = socket.close(None).await;
    });
    let headers = [
        (header::CONNECTION, "upgrade".to_owned()),
        (header::UPGRADE, "websocket".to_owned()),
        (header::SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io".to_owned()),
        (header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(request.headers[header::SEC_WEBSOCKET_KEY].as_bytes())),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}
