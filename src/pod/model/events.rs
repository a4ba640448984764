//! Cuts a provider's answer into its events as it arrives. Each keeps its bytes, so that it can be passed on unchanged.

use std::io;

use aws_smithy_eventstream::frame::read_message_from;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio_util::codec::Decoder;

const MAX_EVENT_MIB: usize = 16;
const FAILURE_HEADERS: [&str; 2] = [":exception-type", ":error-code"];

pub struct Event {
    pub bytes: Bytes,
    /// What the event says, which is usually JSON.
    pub payload: Bytes,
    /// AWS marks a failure in mid-stream outside the payload.
    pub is_exception: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Framing {
    /// The whole answer is one event.
    Plain,
    ServerSentEvents,
    AwsEventStream,
}

pub struct EventDecoder {
    framing: Framing,
    /// Where the line starts that is not yet known to end an event. What comes before is not searched again.
    line_start: usize,
}

/// Bedrock's Invoke wraps each of the model's own events.
#[derive(Deserialize)]
struct InvokeChunk {
    bytes: String,
}

impl EventDecoder {
    pub fn for_answer(headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let framing = match content_type.split(';').next().unwrap_or_default().trim() {
            "text/event-stream" => Framing::ServerSentEvents,
            "application/vnd.amazon.eventstream" => Framing::AwsEventStream,
            _ => Framing::Plain,
        };
        Self { framing, line_start: 0 }
    }

    /// A server-sent event ends with an empty line.
    fn server_sent_event(&mut self, buffer: &mut BytesMut) -> Option<Event> {
        loop {
            let line_end = self.line_start + memchr::memchr(b'\n', &buffer[self.line_start..])? + 1;
            let is_empty = matches!(&buffer[self.line_start..line_end], b"\n" | b"\r\n");
            self.line_start = if is_empty { 0 } else { line_end };
            if is_empty {
                return Some(with_data_lines(buffer.split_to(line_end).freeze()));
            }
        }
    }
}

impl Decoder for EventDecoder {
    type Item = Event;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Event>> {
        let event = match self.framing {
            Framing::Plain => None,
            Framing::ServerSentEvents => self.server_sent_event(buffer),
            Framing::AwsEventStream => aws_event(buffer)?,
        };
        if event.is_none() && buffer.len() > MAX_EVENT_MIB << 20 {
            return Err(io::Error::other(format!("a part of the answer is longer than {MAX_EVENT_MIB} MiB")));
        }
        Ok(event)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Event>> {
        if let Some(event) = self.decode(buffer)? {
            return Ok(Some(event));
        }
        if buffer.is_empty() {
            return Ok(None);
        }
        self.line_start = 0;
        let bytes = buffer.split().freeze();
        match self.framing {
            Framing::Plain => Ok(Some(Event { payload: bytes.clone(), bytes, is_exception: false })),
            Framing::ServerSentEvents => Ok(Some(with_data_lines(bytes))),
            Framing::AwsEventStream => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

fn with_data_lines(bytes: Bytes) -> Event {
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    let data: Vec<&[u8]> = lines.filter_map(|line| line.strip_prefix(b"data:")).collect();
    Event { payload: data.concat().into(), bytes, is_exception: false }
}

/// A message starts with its whole length.
fn aws_event(buffer: &mut BytesMut) -> io::Result<Option<Event>> {
    let Some(length) = buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    if buffer.len() < length {
        return Ok(None);
    }
    let bytes = buffer.split_to(length).freeze();
    let message = read_message_from(bytes.clone()).map_err(io::Error::other)?;
    let payload = match serde_json::from_slice::<InvokeChunk>(message.payload()) {
        Ok(chunk) => BASE64_STANDARD.decode(chunk.bytes).map_err(io::Error::other)?.into(),
        Err(_not_wrapped) => message.payload().clone(),
    };
    let is_exception = message.headers().iter().any(|header| FAILURE_HEADERS.contains(&header.name().as_str()));
    Ok(Some(Event { bytes, payload, is_exception }))
}
