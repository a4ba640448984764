//! What a program in a sandbox gets back: the origin's answer, or the gateway's own.

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::Response;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, SET_COOKIE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tower::BoxError;

use super::refusal::Refusal;
use crate::pod::egress::{Body, Redactor, is_compressed, whole_body};
use crate::shared::names::GATEWAY_HEADER;

/// These concern one connection, so a proxy passes none of them on.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

pub fn with_text(text: String) -> Response<Body> {
    Response::new(whole_body(text.into()))
}

pub fn for_refusal(refusal: &Refusal, to_allow: Option<&str>) -> Response<Body> {
    let advice = to_allow.map(|change| format!("bh: to allow it, the operator can {change}\n"));
    let mut response = with_text(format!("bh: {}\n{}", refusal.reason(), advice.unwrap_or_default()));
    *response.status_mut() = refusal.status();
    let mark = if refusal.is_deliberate() { "refused" } else { "failed" };
    response.headers_mut().insert(GATEWAY_HEADER, HeaderValue::from_static(mark));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// The origin's answer, with its body untouched.
pub fn passed_on(from_origin: Response<Incoming>) -> Response<Body> {
    let (head, body) = from_origin.into_parts();
    let mut response = Response::new(body.map_err(Into::into).boxed_unsync());
    *response.status_mut() = head.status;
    let headers = response.headers_mut();
    *headers = head.headers;
    remove_hop_by_hop(headers);
    headers.remove(GATEWAY_HEADER);
    response
}

/// Keeps a credential that an origin sends back out of the sandbox. A body is never altered, so it is cut off instead.
pub fn guarded(
    response: Response<Body>,
    redactor: Redactor,
    on_leak: impl Fn() + Send + 'static,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = response.into_parts();
    if is_compressed(&head.headers) {
        return Err(Refusal::Compressed);
    }
    // A cookie that was got with a credential is one too.
    head.headers.remove(SET_COOKIE);
    let leaks = |name: &HeaderName, value: &HeaderValue| {
        redactor.finds_any(name.as_ref()) || redactor.finds_any(value.as_bytes())
    };
    let leaking: Vec<HeaderName> =
        head.headers.iter().filter(|(name, value)| leaks(name, value)).map(|(name, _)| name.clone()).collect();
    for name in leaking {
        head.headers.remove(name);
        on_leak();
    }
    let searched = searched(body.into_data_stream(), redactor).inspect_err(move |error| {
        if error.is::<Refusal>() {
            on_leak();
        }
    });
    Ok(Response::from_parts(head, StreamBody::new(searched.map_ok(Frame::data)).boxed_unsync()))
}

/// Holds back the bytes that could be the start of a credential, until those after them have shown that they are not.
fn searched(
    chunks: impl Stream<Item = Result<Bytes, BoxError>>,
    redactor: Redactor,
) -> impl Stream<Item = Result<Bytes, BoxError>> {
    let mut held = BytesMut::new();
    let with_end = chunks.map_ok(Some).chain(stream::iter([Ok(None)]));
    with_end.map(move |chunk| {
        let Some(chunk) = chunk? else { return Ok(held.split().freeze()) };
        held.extend_from_slice(&chunk);
        if redactor.finds_any(&held) {
            held.clear();
            return Err(Refusal::Leak.into());
        }
        // No credential has a line feed, so a stream of events is not kept waiting.
        let reach = held.len().saturating_sub(redactor.longest());
        let safe = memchr::memrchr(b'\n', &held[reach..]).map_or(reach, |line_feed| reach + line_feed + 1);
        Ok(held.split_to(safe).freeze())
    })
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on_stream;

    use super::*;

    const SECRET: &str = "Zq81xT0pLm44vB7w";

    /// What gets through before the stream ends or fails, and whether it ended.
    fn pass(body: &[u8], random: &mut fastrand::Rng) -> (Vec<u8>, bool) {
        let chunks = body.chunks(random.usize(1..80)).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
        let mut passed = Vec::new();
        for chunk in block_on_stream(searched(stream::iter(chunks), Redactor::new([SECRET]))) {
            let Ok(chunk) = chunk else { return (passed, false) };
            passed.extend(chunk);
        }
        (passed, true)
    }

    #[test]
    fn a_body_passes_whole_or_stops_before_any_of_a_credential() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..300 {
            let mut body: Vec<u8> = (0..random.usize(..200)).map(|_| random.choice(*b"Zq8 \n\xff").unwrap()).collect();
            assert_eq!(pass(&body, &mut random), (body.clone(), true));

            let place = random.usize(..=body.len());
            body.splice(place..place, SECRET.bytes());
            let (passed, ended) = pass(&body, &mut random);
            assert!(!ended && passed.len() <= place && body.starts_with(&passed));
        }
    }

    #[test]
    fn a_whole_line_is_not_held_back() {
        let events = stream::iter([Ok(Bytes::from("data: 1\n\n"))]).chain(stream::pending());
        assert_eq!(block_on_stream(searched(events, Redactor::new([SECRET]))).next().unwrap().unwrap(), "data: 1\n\n");
    }
}
