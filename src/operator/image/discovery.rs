//! Where to look for a Docker daemon: first as the docker CLI does, then where other engines put their sockets.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::docker_config::{self, DockerConfig};
use crate::operator::folders;
use crate::shared::digest::sha256;
use crate::shared::env::env_var;
use crate::shared::input::{self, MAX_TOOL_FILE_BYTES};

/// Each engine's socket in the home folder.
const HOME_SOCKETS: &[(&str, &str)] = &[
    ("Docker Desktop", ".docker/run/docker.sock"),
    ("Docker Desktop", ".docker/desktop/docker.sock"),
    ("Colima", ".colima/default/docker.sock"),
    ("Colima", ".config/colima/default/docker.sock"),
    ("Rancher Desktop", ".rd/docker.sock"),
    ("OrbStack", ".orbstack/run/docker.sock"),
    ("Podman", ".local/share/containers/podman/machine/podman.sock"),
];

/// A place where a daemon may answer.
pub struct Candidate {
    /// An address in the form of `DOCKER_HOST`.
    pub host: String,
    /// The variable, the context or the engine that led here.
    origin: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`, for a daemon that speaks TLS.
    pub certificates: Option<PathBuf>,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.host, self.origin)
    }
}

/// The variables and the folders that say where a daemon is.
pub struct DockerEnvironment {
    pub docker_host: Option<String>,
    /// The certificates for `docker_host`.
    pub certificates: Option<PathBuf>,
    pub docker_context: Option<String>,
    pub config_folder: PathBuf,
    pub root: PathBuf,
    pub home: Option<PathBuf>,
    pub runtime_folder: Option<PathBuf>,
    pub temp_folder: PathBuf,
}

impl DockerEnvironment {
    pub fn of_this_process() -> Result<Self> {
        let config_folder = docker_config::folder()?;
        let certificates = match (env_var("DOCKER_TLS_VERIFY"), env_var("DOCKER_CERT_PATH")) {
            (None, _) => None,
            (Some(_), Some(folder)) => Some(folder.into()),
            (Some(_), None) => Some(config_folder.clone()),
        };
        Ok(Self {
            docker_host: env_var("DOCKER_HOST"),
            certificates,
            docker_context: env_var("DOCKER_CONTEXT"),
            config_folder,
            root: PathBuf::from("/"),
            home: folders::home().ok(),
            runtime_folder: env_var("XDG_RUNTIME_DIR").map(PathBuf::from),
            temp_folder: env::temp_dir(),
        })
    }

    /// The places to try, in order. A daemon that the user chose is the only one, even if it does not answer.
    pub fn candidates(&self) -> Result<Vec<Candidate>> {
        if let Some(host) = self.docker_host.clone() {
            let certificates = self.certificates.clone();
            return Ok(vec![Candidate { host, origin: "DOCKER_HOST".to_owned(), certificates }]);
        }
        let current_context = DockerConfig::read(&self.config_folder)?.current_context;
        match self.docker_context.as_deref().or(current_context.as_deref()) {
            None | Some("" | "default") => Ok(self.existing_sockets()),
            Some(name) => Ok(vec![self.context(name)?]),
        }
    }

    fn context(&self, name: &str) -> Result<Candidate> {
        let contexts = self.config_folder.join("contexts");
        let id = sha256(name);
        let metadata = ContextMetadata::read(&contexts.join("meta").join(&id).join("meta.json"))
            .with_context(|| format!("read the Docker context {name}"))?;
        let host =
            metadata.endpoints.docker.host.with_context(|| format!("the Docker context {name} names no host"))?;
        let tls_folder = contexts.join("tls").join(&id).join("docker");
        let certificates = if tls_folder.is_dir() { Some(tls_folder) } else { None };
        Ok(Candidate { host, origin: format!("context {name}"), certificates })
    }

    fn existing_sockets(&self) -> Vec<Candidate> {
        let mut sockets = vec![("the default socket", self.root.join("var/run/docker.sock"))];
        if let Some(home) = &self.home {
            sockets.extend(HOME_SOCKETS.iter().map(|(engine, path)| (*engine, home.join(path))));
        }
        if let Some(runtime_folder) = &self.runtime_folder {
            sockets.push(("rootless Docker", runtime_folder.join("docker.sock")));
            sockets.push(("Podman", runtime_folder.join("podman/podman.sock")));
        }
        sockets.push(("Podman", self.temp_folder.join("podman/podman-machine-default-api.sock")));
        sockets.push(("Podman", self.root.join("run/podman/podman.sock")));

        sockets.retain(|(_, path)| path.exists());
        let candidates = sockets.into_iter().map(|(engine, path)| Candidate {
            host: format!("unix://{}", path.display()),
            origin: engine.to_owned(),
            certificates: None,
        });
        candidates.collect()
    }
}

/// A context's `meta.json`.
#[derive(Deserialize)]
struct ContextMetadata {
    #[serde(default, rename = "Endpoints")]
    endpoints: ContextEndpoints,
}

#[derive(Default, Deserialize)]
struct ContextEndpoints {
    #[serde(default)]
    docker: DockerEndpoint,
}

#[derive(Default, Deserialize)]
struct DockerEndpoint {
    #[serde(rename = "Host")]
    host: Option<String>,
}

impl ContextMetadata {
    fn read(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&input::read(path, MAX_TOOL_FILE_BYTES)?)?)
    }
}
