//! Finds the Docker daemon as the docker CLI does, then in the places where other engines put theirs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;

use super::credentials;
use crate::operator::folders;
use crate::shared::digest::sha256;
use crate::shared::env::env_var;
use crate::shared::text::causes;

const HOME_SOCKETS: &[(&str, &str)] = &[
    ("Docker Desktop", ".docker/run/docker.sock"),
    ("Docker Desktop", ".docker/desktop/docker.sock"),
    ("Colima", ".colima/default/docker.sock"),
    ("Colima", ".config/colima/default/docker.sock"),
    ("Rancher Desktop", ".rd/docker.sock"),
    ("OrbStack", ".orbstack/run/docker.sock"),
    ("Podman", ".local/share/containers/podman/machine/podman.sock"),
];

pub struct Daemon {
    pub(super) docker: Docker,
    /// Its address, and how that was found.
    pub description: String,
    /// How long a build or a push may say nothing.
    pub(super) patience: Duration,
}

struct Candidate {
    host: String,
    origin: String,
    certificates: Option<PathBuf>,
}

/// A daemon that the user chose. If it does not answer, no other is tried.
fn chosen() -> Result<Option<Candidate>> {
    let folder = credentials::config_folder()?;
    if let Some(host) = env_var("DOCKER_HOST") {
        let certificates =
            env_var("DOCKER_TLS_VERIFY").map(|_| env_var("DOCKER_CERT_PATH").map_or(folder, PathBuf::from));
        return Ok(Some(Candidate { host, origin: "DOCKER_HOST".into(), certificates }));
    }
    let current = credentials::config()?["currentContext"].as_str().map(str::to_owned);
    let Some(name) = env_var("DOCKER_CONTEXT").or(current).filter(|name| !matches!(name.as_str(), "" | "default"))
    else {
        return Ok(None);
    };
    let meta = std::fs::read(folder.join("contexts/meta").join(sha256(&name)).join("meta.json"))
        .with_context(|| format!("read the Docker context {name}"))?;
    let host = serde_json::from_slice::<Value>(&meta)?["Endpoints"]["docker"]["Host"].as_str().map(str::to_owned);
    let certificates =
        Some(folder.join("contexts/tls").join(sha256(&name)).join("docker")).filter(|folder| folder.is_dir());
    Ok(Some(Candidate {
        host: host.with_context(|| format!("the Docker context {name} names no host"))?,
        origin: format!("context {name}"),
        certificates,
    }))
}

fn usual_sockets() -> Result<Vec<Candidate>> {
    let home = folders::home()?;
    let mut sockets = vec![("the default socket", PathBuf::from("/var/run/docker.sock"))];
    sockets.extend(HOME_SOCKETS.iter().map(|(engine, path)| (*engine, home.join(path))));
    if let Some(runtime) = env_var("XDG_RUNTIME_DIR") {
        sockets.extend(
            [("rootless Docker", "docker.sock"), ("Podman", "podman/podman.sock")]
                .map(|(engine, path)| (engine, Path::new(&runtime).join(path))),
        );
    }
    sockets.push(("Podman", std::env::temp_dir().join("podman/podman-machine-default-api.sock")));
    sockets.push(("Podman", "/run/podman/podman.sock".into()));
    let present = sockets.into_iter().filter(|(_, path)| path.exists());
    Ok(present
        .map(|(engine, path)| Candidate {
            host: format!("unix://{}", path.display()),
            origin: engine.into(),
            certificates: None,
        })
        .collect())
}

impl Candidate {
    async fn connect(&self, patience: Duration) -> Result<Docker> {
        let (host, seconds) = (self.host.as_str(), patience.as_secs());
        let docker = match (host.split_once("://").map(|(scheme, _)| scheme), &self.certificates) {
            (Some("unix"), _) => Docker::connect_with_unix(host, seconds, API_DEFAULT_VERSION)?,
            (Some("tcp" | "https"), Some(folder)) => Docker::connect_with_ssl(
                host,
                &folder.join("key.pem"),
                &folder.join("cert.pem"),
                &folder.join("ca.pem"),
                seconds,
                API_DEFAULT_VERSION,
            )?,
            (Some("tcp" | "http"), _) => Docker::connect_with_http(host, seconds, API_DEFAULT_VERSION)?,
            _ => bail!("bh speaks only to unix:// and tcp:// daemons"),
        };
        Ok(tokio::time::timeout(Duration::from_secs(10), docker.negotiate_version()).await.context("no answer")??)
    }
}

impl Daemon {
    pub async fn find(patience: Duration) -> Result<Self> {
        let mut failures = Vec::new();
        for candidate in chosen()?.map_or_else(usual_sockets, |chosen| Ok(vec![chosen]))? {
            let description = format!("{} ({})", candidate.host, candidate.origin);
            match candidate.connect(patience).await {
                Ok(docker) => return Ok(Self { docker, description, patience }),
                Err(error) => failures.push(format!("{description}: {}", causes(error.as_ref()))),
            }
        }
        let problem = match failures.is_empty() {
            true => {
                "no Docker daemon: DOCKER_HOST and the Docker context are unset, and none of the usual sockets exists"
                    .into()
            }
            false => format!("no Docker daemon answers: {}", failures.join("; ")),
        };
        bail!(crate::operator::ui::Failure::failed(problem).hint("start Docker or set DOCKER_HOST"))
    }
}
