//! How the tokens are read from the answers of each API, however those are cut into pieces.

use aws_smithy_eventstream::frame::write_message_to;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::BytesMut;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use tokio_util::codec::Decoder;

use crate::pod::model::events::EventDecoder;
use crate::pod::model::usage::{Progress, Usage};
use crate::shared::link::agent::Tokens;

const EXPECTED: Tokens = Tokens { input: 10, output: 7, cache_read: 100, cache_write: 0 };

fn server_sent(events: &[Value], line_end: &str) -> Vec<u8> {
    let event = |json| format!("event: some{line_end}data: {json}{line_end}{line_end}").into_bytes();
    events.iter().flat_map(event).chain(*b"data: [DONE]").collect()
}

fn event_stream(payloads: &[Value]) -> Vec<u8> {
    let mut stream = Vec::new();
    for payload in payloads {
        write_message_to(&aws_smithy_types::event_stream::Message::new(payload.to_string()), &mut stream).unwrap();
    }
    stream
}

#[track_caller]
fn assert_counts(content_type: &'static str, answer: &[u8], expected: Tokens) {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    for piece in [1, 7, answer.len()] {
        let mut decoder = EventDecoder::for_answer(&headers);
        let mut buffer = BytesMut::new();
        let mut events = Vec::new();
        for bytes in answer.chunks(piece) {
            buffer.extend_from_slice(bytes);
            events.extend(std::iter::from_fn(|| decoder.decode(&mut buffer).unwrap()));
        }
        events.extend(decoder.decode_eof(&mut buffer).unwrap());
        let mut usage = Usage::default();
        for event in &events {
            usage.read_event(&event.payload);
        }
        assert_eq!(usage, Usage { tokens: expected, progress: Progress::Final }, "pieces of {piece}");
        assert_eq!(events.iter().flat_map(|event| event.bytes.to_vec()).collect::<Vec<_>>(), answer);
    }
}

fn messages_events() -> [Value; 3] {
    let opening = json!({"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": 1});
    [
        json!({"type": "message_start", "message": {"usage": opening}}),
        json!({"type": "content_block_delta", "delta": {"text": "\"usage\": {\"output_tokens\": 0}"}}),
        json!({"type": "message_delta", "usage": {"output_tokens": 7}}),
    ]
}

#[test]
fn messages_are_counted_as_server_sent_events_and_within_bedrocks_invoke() {
    for line_end in ["\n", "\r\n"] {
        assert_counts("text/event-stream; charset=utf-8", &server_sent(&messages_events(), line_end), EXPECTED);
    }
    let wrapped = messages_events().map(|event| json!({"bytes": BASE64_STANDARD.encode(event.to_string())}));
    assert_counts("application/vnd.amazon.eventstream", &event_stream(&wrapped), EXPECTED);
}

#[test]
fn converse_is_counted_although_it_spells_the_cache_twice() {
    let usage =
        json!({"inputTokens": 10, "outputTokens": 7, "cacheReadInputTokens": 100, "cacheReadInputTokenCount": 100});
    let last = json!({"usage": usage});
    assert_counts("application/json", last.to_string().as_bytes(), EXPECTED);
    assert_counts("application/vnd.amazon.eventstream", &event_stream(&[json!({"role": "assistant"}), last]), EXPECTED);
}

#[test]
fn openais_cached_tokens_are_not_counted_twice() {
    let usage = json!({"input_tokens": 110, "input_tokens_details": {"cached_tokens": 100}, "output_tokens": 7});
    let responses = [json!({"response": {"usage": null}}), json!({"response": {"usage": usage}})];
    assert_counts("text/event-stream", &server_sent(&responses, "\n"), EXPECTED);
    let usage = json!({"prompt_tokens": 110, "prompt_tokens_details": {"cached_tokens": 100}, "completion_tokens": 7});
    assert_counts("application/json", json!({"choices": [{}], "usage": usage}).to_string().as_bytes(), EXPECTED);
}

#[test]
fn a_call_of_several_passes_costs_them_all() {
    let passes = json!([{"input_tokens": 9, "cache_read_input_tokens": 100, "output_tokens": 5}, {"input_tokens": 1, "output_tokens": 2}]);
    let answer = json!({"usage": {"input_tokens": 1, "output_tokens": 2, "iterations": passes}});
    assert_counts("application/json", answer.to_string().as_bytes(), EXPECTED);
}

#[test]
fn a_model_with_a_body_of_its_own_is_counted_by_bedrocks_headers() {
    let header = |kind: &str, count: u64| (format!("x-amzn-bedrock-{kind}-token-count").parse().unwrap(), count.into());
    let mut usage = Usage::default();
    usage.read_headers(&HeaderMap::from_iter([
        header("input", 10),
        header("output", 7),
        header("cache-read-input", 100),
    ]));
    usage.read_event(br#"{"generation": "Hello"}"#);
    assert_eq!(usage, Usage { tokens: EXPECTED, progress: Progress::Final });
}
