//! rmcp's HTTP client, with each failure made into one that ends its call and is safe to show.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures::stream::BoxStream;
use http::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use sse_stream::Sse;

use crate::shared::text::causes;

/// This bounds the memory that a server can take in the brain.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct HttpClient(pub reqwest::Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let request_id = match &message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_json_response_size = MAX_MESSAGE_BYTES;
        limits.max_sse_event_size = MAX_MESSAGE_BYTES;
        let posted = self.0.post_message_with_response_limits(uri, message, session, token, headers, limits).await;
        let mut response = posted.map_err(presentable)?;
        // A server that refuses a request unread cannot name its id, and rmcp would wait on for an answer that does.
        if let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(refusal), _) = &mut response {
            refusal.id = request_id;
        }
        Ok(response)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, HttpError> {
        let stream =
            self.0.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MAX_MESSAGE_BYTES);
        stream.await.map_err(presentable)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.0.delete_session(uri, session, token, headers).await
    }
}

fn presentable(error: HttpError) -> HttpError {
    match error {
        // rmcp leaves out the causes, which tell an untrusted certificate from a closed port.
        HttpError::Client(error) => HttpError::Io(io::Error::other(causes(&error))),
        // After a colon, rmcp quotes the start of the body. A credential that it has cut in two could not be redacted.
        HttpError::UnexpectedServerResponse(text) => {
            let summary = text.split(':').next().unwrap_or_default();
            HttpError::UnexpectedServerResponse(summary.to_owned().into())
        }
        other => other,
    }
}
