//! Registry logins, found as the docker CLI finds them.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use bollard::auth::DockerCredentials;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::reference::DOCKER_HUB;
use crate::operator::folders;
use crate::shared::env::env_var;
use crate::shared::untyped::Object;

const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// The user name that marks the password as an OAuth refresh token.
const TOKEN_USER: &str = "<token>";

pub fn config_folder() -> Result<PathBuf> {
    env_var("DOCKER_CONFIG").map_or_else(|| Ok(folders::home()?.join(".docker")), |folder| Ok(folder.into()))
}

pub fn config() -> Result<Value> {
    let path = config_folder()?.join("config.json");
    match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Value::Null),
        Ok(text) if text.trim_ascii().is_empty() => Ok(Value::Null),
        read => serde_json::from_slice(&read.with_context(|| format!("read {}", path.display()))?)
            .with_context(|| format!("parse {}", path.display())),
    }
}

#[derive(Clone)]
pub struct Login {
    pub server: String,
    pub user: String,
    pub password: String,
}

impl Login {
    pub async fn find(host: &str) -> Result<Option<Self>> {
        let (config, server) = (config()?, if host == DOCKER_HUB { DOCKER_HUB_KEY } else { host });
        let helper = config["credHelpers"][server]
            .as_str()
            .or(config["credsStore"].as_str())
            .filter(|helper| !helper.is_empty());
        let found = match helper {
            Some(helper) => ask_helper(helper, server).await?,
            None => None,
        };
        Ok(found.or_else(|| stored(&config, server)).map(|(user, password)| Self {
            server: server.into(),
            user,
            password,
        }))
    }

    pub fn is_token(&self) -> bool {
        self.user == TOKEN_USER
    }

    pub fn for_daemon(&self) -> DockerCredentials {
        let (serveraddress, secret) = (Some(self.server.clone()), Some(self.password.clone()));
        if self.is_token() {
            return DockerCredentials { serveraddress, identitytoken: secret, ..Default::default() };
        }
        DockerCredentials { serveraddress, username: Some(self.user.clone()), password: secret, ..Default::default() }
    }

    /// The content of a pull secret.
    pub fn docker_config(&self) -> String {
        json!({"auths": {&self.server: {"auth": BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password))}}})
            .to_string()
    }
}

fn stored(config: &Value, server: &str) -> Option<(String, String)> {
    let host = |key: &str| {
        key.trim_start_matches("https://").trim_start_matches("http://").split('/').next().map(str::to_owned)
    };
    let (_, entry) = config["auths"].as_object()?.iter().find(|(key, _)| host(key) == host(server))?;
    if let Some(token) = entry["identitytoken"].as_str().filter(|token| !token.is_empty()) {
        return Some((TOKEN_USER.into(), token.into()));
    }
    let login = String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
    login.split_once(':').map(|(user, password)| (user.into(), password.into()))
}

async fn ask_helper(helper: &str, server: &str) -> Result<Option<(String, String)>> {
    let program = format!("docker-credential-{helper}");
    let asked = async {
        let mut command = tokio::process::Command::new(&program);
        let mut child = command
            .arg("get")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        child.stdin.take().context("no stdin")?.write_all(server.as_bytes()).await.ok();
        anyhow::Ok(tokio::time::timeout(Duration::from_secs(60), child.wait_with_output()).await??)
    };
    let output = match asked.await {
        // A config often outlives the Docker Desktop that wrote it.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound) =>
        {
            return Ok(None);
        }
        output => output.with_context(|| format!("run {program}, which the Docker config names"))?,
    };
    match serde_json::from_slice::<Value>(&output.stdout) {
        Ok(login) if output.status.success() => {
            Ok(Some((login.text("/Username").into(), login.text("/Secret").into())))
        }
        _ if String::from_utf8_lossy(&output.stdout).contains("credentials not found") => Ok(None),
        _ => bail!("{program} failed for {server} ({})", output.status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_logins_match_by_host_and_split_at_the_first_colon() {
        let config = json!({"auths": {"https://r.example/v2/": {"auth": BASE64_STANDARD.encode("me:a:b")}, "empty.example": {}}});
        assert_eq!(stored(&config, "r.example"), Some(("me".into(), "a:b".into())));
        assert_eq!((stored(&config, "empty.example"), stored(&config, "r.example:5000")), (None, None));
    }
}
