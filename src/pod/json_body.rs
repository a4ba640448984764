//! Reads a JSON body from a sandbox, within bounds on the memory that it can come to take.

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;

/// A parsed value takes up to a hundred times the memory of its shortest spelling.
const MAX_VALUES: usize = 500_000;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the request is longer than {mib} MiB")]
    TooLong { mib: usize },
    #[error("the request has more than {MAX_VALUES} commas and brackets")]
    TooManyValues,
    #[error("the request broke off")]
    BrokeOff,
}

pub async fn read(body: Incoming, max_mib: usize) -> Result<Bytes, BodyError> {
    let bytes = match Limited::new(body, max_mib << 20).collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(BodyError::TooLong { mib: max_mib }),
        Err(_) => return Err(BodyError::BrokeOff),
    };
    // Every value but the outermost follows one of these characters.
    if memchr::memchr3_iter(b',', b'[', b'{', &bytes).count() > MAX_VALUES {
        return Err(BodyError::TooManyValues);
    }
    Ok(bytes)
}
