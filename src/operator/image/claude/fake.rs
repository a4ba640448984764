//! A stand-in for Claude Code, and a server that has it in the layout of both sources.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha512};

use super::*;
use crate::operator::image::testing::{fake_tarball, serve_on_loopback};
use crate::shared::digest::sha256;

pub const GENUINE: &str = "the agent";
pub const LOADER: &str = "/lib/ld.so";

/// Its pinned digests are those of `GENUINE`, and no registry has its layer.
pub fn package() -> Package {
    Package {
        platform: "p",
        sha512: BASE64_STANDARD.encode(Sha512::digest(fake_tarball(GENUINE))).leak(),
        binary_sha256: sha256(GENUINE).leak(),
        loader: LOADER,
        layer: PinnedLayer { digest: "sha256:00", size: 1, diff_id: "sha256:00" },
    }
}

pub struct Downloads {
    pub url: String,
    /// The Authorization header of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Downloads {
    pub async fn serving(binary: &'static str) -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let recorded = requests.clone();
        let answer = async move |uri: Uri, headers: HeaderMap| {
            let authorization = headers.get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
            recorded.lock().unwrap().push(authorization.to_owned());
            match uri.path().replace(VERSION, "V").as_str() {
                "/@anthropic-ai/claude-code-p/-/claude-code-p-V.tgz" => fake_tarball(binary).into_response(),
                "/V/p/claude" => binary.into_response(),
                _ => StatusCode::NOT_FOUND.into_response(),
            }
        };
        Self { url: format!("http://{}", serve_on_loopback(Router::new().fallback(answer)).await), requests }
    }

    pub fn as_npm(&self) -> Source {
        Source::choose(Some(&self.url.parse().unwrap())).unwrap()
    }

    pub fn as_anthropic(&self) -> Source {
        Source::Anthropic(self.url.parse().unwrap())
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
