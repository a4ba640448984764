//! Joins the mock API server and the fake sandboxd.

use std::time::Duration;

use tempfile::NamedTempFile;

use super::api_server::FakeApiServer;
use super::sandboxd::{FakeSandboxd, TOKEN};
use crate::pod::sandbox::{ClusterAccess, Ports, Sandboxes, Session};
use crate::shared::config::BrainConfig;

/// Every claim of this cluster is served by the same sandboxd.
pub struct FakeCluster {
    pub api: FakeApiServer,
    pub sandboxd: FakeSandboxd,
    pub token_file: NamedTempFile,
}

impl FakeCluster {
    pub async fn start() -> Self {
        // `main` does this for the product.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let token_file = NamedTempFile::new().unwrap();
        std::fs::write(&token_file, format!("{TOKEN}\n")).unwrap();
        Self { api: FakeApiServer::new(), sandboxd: FakeSandboxd::start().await, token_file }
    }

    pub fn sandboxes(&self, config: BrainConfig, session: Session) -> Sandboxes {
        let kube = self.api.kube.clone();
        let ports = Ports { rest: self.sandboxd.port, grpc: self.sandboxd.port };
        let access = ClusterAccess::new(move || Ok(kube.clone()), self.token_file.path().into(), ports);
        Sandboxes::new(config, session, access)
    }
}

/// A session that no operator supervises.
pub fn session(id: &str) -> Session {
    Session { supervised: false, ..Session::supervised(id.parse().unwrap(), Default::default()) }
}

/// Waits for what another task is about to do.
pub async fn eventually(what: &str, condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), wait).await.expect(what);
}
