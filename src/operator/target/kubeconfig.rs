//! Reads the kubeconfig as kubectl does, with a limit on each file.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::config::Kubeconfig;

use crate::operator::folders;
use crate::shared::input::{self, MAX_TOOL_FILE_BYTES};

/// Merges the files in `KUBECONFIG`, or else reads the default one.
pub fn read() -> Result<Kubeconfig> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() {
        paths.push(folders::home()?.join(".kube/config"));
    }
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = merged.merge(read_file(&path).with_context(|| format!("read {}", path.display()))?)?;
    }
    Ok(merged)
}

fn read_file(path: &Path) -> Result<Kubeconfig> {
    if !path.is_file() {
        return Ok(Kubeconfig::from_yaml(&input::read_text(path, MAX_TOOL_FILE_BYTES)?)?);
    }
    // Only when kube opens the file itself does it resolve the relative paths in it.
    input::check_tool_file(path)?;
    Ok(Kubeconfig::read_from(path)?)
}

/// Checks the certificates, the key and the token that a context names, which kube reads whole.
pub fn check_files(kubeconfig: &Kubeconfig, name: &str) -> Result<()> {
    let context = kubeconfig.contexts.iter().find(|context| context.name == name);
    let Some(context) = context.and_then(|named| named.context.as_ref()) else { return Ok(()) };
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster);
    let user = kubeconfig.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());

    let mut paths = Vec::new();
    if let Some(cluster) = cluster.and_then(|named| named.cluster.as_ref()) {
        paths.push(&cluster.certificate_authority);
    }
    if let Some(user) = user.and_then(|named| named.auth_info.as_ref()) {
        paths.extend([&user.client_certificate, &user.client_key, &user.token_file]);
    }
    for path in paths.into_iter().flatten() {
        input::check_tool_file(Path::new(path)).with_context(|| format!("read {path}"))?;
    }
    Ok(())
}
