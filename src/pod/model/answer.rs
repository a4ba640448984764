//! Passes a provider's answer on to the agent, event by event, and counts its tokens on the way.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use http::response::Parts;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;
use tower::BoxError;

use super::events::EventDecoder;
use super::ledger::{CallEnd, Charge};
use super::usage::{EventKind, Progress, Usage};
use crate::pod::egress::{Body, Redactor, is_compressed, whole_body};

/// Many SDKs hang up at the last event that they care for. The count of tokens may follow, and is awaited for this long.
pub const LAST_EVENTS_TIME: Duration = Duration::from_millis(500);
const MAX_ERROR_BYTES: usize = 64 << 10;
const QUEUED_EVENTS: usize = 16;
/// SDKs read these to name an error, to decide when to try again, and to count. Others tell of the operator's account.
const PASSED_HEADERS: [&str; 12] = [
    "content-type",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "request-id",
    "x-request-id",
    "x-amzn-requestid",
    "x-amzn-errortype",
    "x-amzn-bedrock-input-token-count",
    "x-amzn-bedrock-output-token-count",
    "x-amzn-bedrock-cache-read-input-token-count",
    "x-amzn-bedrock-cache-write-input-token-count",
];

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("the provider's answer broke off")]
    BrokeOff(#[from] io::Error),
    #[error("the provider's answer is compressed, so its tokens cannot be counted")]
    Compressed,
    #[error("the provider's answer holds a credential, so it was cut off")]
    Leak,
    #[error("the agent hung up before the answer had ended")]
    HungUp,
}

/// An answer that the provider has begun.
pub struct Answer {
    head: Parts,
    body: Incoming,
    redactor: Redactor,
}

/// A provider's refusal of a call, with any credential removed.
pub struct ProviderError {
    pub message: String,
    pub response: Response<Body>,
}

/// What is left to pass on once the agent has the head.
pub struct Stream {
    answer: Answer,
    to_agent: EventSender,
}

type EventSender = mpsc::Sender<Result<Frame<Bytes>, BoxError>>;

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorBody {
    Nested {
        error: Box<Self>,
    },
    Flat {
        #[serde(alias = "Message")]
        message: String,
    },
}

impl Answer {
    pub fn new(response: Response<Incoming>, redactor: Redactor) -> Self {
        let (head, body) = response.into_parts();
        Self { head, body, redactor }
    }

    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    /// AWS repeats a request's headers, and so the role's token, when it finds fault with the signature.
    pub async fn into_error(self) -> ProviderError {
        let mut response = self.response_with(whole_body(Bytes::new()));
        let is_readable = !is_compressed(&self.head.headers);
        let text = match Limited::new(self.body, MAX_ERROR_BYTES).collect().await {
            Ok(body) if is_readable => self.redactor.redact(&String::from_utf8_lossy(&body.to_bytes())),
            _ => String::new(),
        };
        let message = serde_json::from_str(&text).map_or_else(|_| text.clone(), ErrorBody::into_message);
        *response.body_mut() = whole_body(text.into());
        ProviderError { message, response }
    }

    /// The body of the response gets its events from `Stream::pass_on`.
    pub fn split(self) -> (Response<Body>, Stream) {
        let (to_agent, mut events) = mpsc::channel(QUEUED_EVENTS);
        let events = futures::stream::poll_fn(move |context| events.poll_recv(context));
        (self.response_with(StreamBody::new(events).boxed_unsync()), Stream { answer: self, to_agent })
    }

    async fn pass_events(
        self,
        to_agent: &EventSender,
        usage: &mut Usage,
        hides_count: bool,
    ) -> Result<CallEnd, AnswerError> {
        let headers = &self.head.headers;
        if is_compressed(headers) {
            return Err(AnswerError::Compressed);
        }
        usage.read_headers(headers);
        let bytes = StreamReader::new(self.body.into_data_stream().map_err(io::Error::other));
        let mut events = FramedRead::new(bytes, EventDecoder::for_answer(headers));
        let mut end = CallEnd::Answered;
        while let Some(event) = events.try_next().await? {
            let kind = if event.is_exception { EventKind::Error } else { usage.read_event(&event.payload) };
            if kind == EventKind::Error {
                end = CallEnd::BrokeOff;
            }
            if self.redactor.finds_any(&event.bytes) || self.redactor.finds_any(&event.payload) {
                return Err(AnswerError::Leak);
            }
            if !(hides_count && kind == EventKind::CountAlone) {
                // The count is still wanted if the agent has hung up.
                let _ = to_agent.send(Ok(Frame::data(event.bytes))).await;
            }
        }
        Ok(end)
    }

    fn response_with(&self, body: Body) -> Response<Body> {
        let mut response = Response::new(body);
        *response.status_mut() = self.head.status;
        for (name, value) in &self.head.headers {
            if PASSED_HEADERS.contains(&name.as_str()) && !self.redactor.finds_any(value.as_bytes()) {
                response.headers_mut().append(name, value.clone());
            }
        }
        response
    }
}

impl Stream {
    /// An answer that cannot be passed on whole ends with an error, so that the agent does not take it for whole.
    pub async fn pass_on(self, charge: &mut Charge<'_>, hides_count: bool) -> Result<(), AnswerError> {
        let Self { answer, to_agent } = self;
        let hung_up = async {
            to_agent.closed().await;
            sleep(LAST_EVENTS_TIME).await;
        };
        let passed = tokio::select! {
            passed = answer.pass_events(&to_agent, &mut charge.usage, hides_count) => passed,
            () = hung_up => Err(AnswerError::HungUp),
        };
        match passed {
            Ok(end) => charge.end = end,
            Err(AnswerError::HungUp) if charge.usage.progress == Progress::Final => {}
            Err(error) => {
                if let AnswerError::BrokeOff(_) = error {
                    charge.end = CallEnd::BrokeOff;
                }
                // The agent may be gone.
                let _ = to_agent.send(Err(error.to_string().into())).await;
                return Err(error);
            }
        }
        Ok(())
    }
}

impl ErrorBody {
    fn into_message(self) -> String {
        match self {
            Self::Nested { error } => error.into_message(),
            Self::Flat { message } => message,
        }
    }
}
