//! Starts the relay in a sandbox, and puts it there first if need be.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::stream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::frame::{self, MAX_DATA_BYTES};
use super::multiplexer::{QUEUED_FRAMES, Tunnel};
use crate::pod::sandbox::{Piped, Sandboxd, Variables, attach, run_piped};
use crate::shared::digest::{abbreviated, sha256};
use crate::shared::names::TMP;
use crate::shared::text::shorten;

pub(super) const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay"));
pub const NO_RELAY: &str = "the brain's bh has no relay, since it was built where there is no static C library";
/// The port by which HTTP proxies are known.
const USUAL_PORT: u16 = 3128;
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// The file gets its name only once it is whole.
const INSTALL: &str = r#"cat >"$0.$$" && chmod +x "$0.$$" && mv -f "$0.$$" "$0" || { rm -f "$0.$$"; exit 1; }"#;
const MAX_COMPLAINT_CHARS: usize = 200;

pub fn has_relay() -> bool {
    !PROGRAM.is_empty()
}

/// A relay that listens in a sandbox.
pub struct Relay {
    pub tunnel: Tunnel,
    /// Where in the sandbox the relay has saved the certificate.
    pub certificate_file: String,
}

impl Relay {
    pub async fn start(sandboxd: &Sandboxd, certificate: &str) -> Result<Self> {
        ensure!(has_relay(), NO_RELAY);
        // A sandbox can outlast the brain that gave it a relay, and another brain's relay may speak otherwise.
        let path = format!("{TMP}/.bh-relay-{}", abbreviated(&sha256(PROGRAM)));
        let starting = async {
            // The sandbox may have put anything in the file.
            if let Ok(Ok(relay)) = timeout(START_TIMEOUT / 3, Self::start_installed(sandboxd, &path, certificate)).await
            {
                return Ok(relay);
            }
            install(sandboxd, &path).await?;
            Self::start_installed(sandboxd, &path, certificate).await
        };
        timeout(START_TIMEOUT, starting).await.context("the relay did not start")?
    }

    async fn start_installed(sandboxd: &Sandboxd, path: &str, certificate: &str) -> Result<Self> {
        let argv = [path, &USUAL_PORT.to_string(), TMP, certificate].map(String::from).into();
        let (to_relay, mut frames) = mpsc::channel(QUEUED_FRAMES);
        let stdin = stream::poll_fn(move |context| frames.poll_recv(context));
        let stdout = attach(sandboxd, argv, Variables::new(), stdin, |_stderr| {}).await?;
        let tunnel = Tunnel::open(stdout, to_relay).await?;
        Ok(Self { certificate_file: frame::certificate_file(TMP, tunnel.port), tunnel })
    }
}

async fn install(sandboxd: &Sandboxd, path: &str) -> Result<()> {
    let command = ["/bin/sh", "-c", INSTALL, path].map(String::from).into();
    let program = stream::iter(PROGRAM.chunks(MAX_DATA_BYTES as usize).map(Bytes::from_static).collect::<Vec<_>>());
    let complaint = OnceLock::new();
    let keep_first_complaint = |output| {
        if let Piped::Stderr(bytes) = output {
            complaint.get_or_init(|| shorten(String::from_utf8_lossy(&bytes).trim(), MAX_COMPLAINT_CHARS));
        }
        std::future::ready(())
    };
    let exit_code = run_piped(sandboxd, command, Variables::new(), program, keep_first_complaint).await?;
    ensure!(exit_code == 0, "the relay could not be put in {TMP}: {}", complaint.into_inner().unwrap_or_default());
    Ok(())
}
