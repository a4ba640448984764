//! Checks the files that the environment names for the TLS and AWS libraries, which read them whole.

use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::error::SettingsError;
use crate::shared::input::{self, MAX_TOOL_FILE_BYTES};

const FILE_VARIABLES: [&str; 3] =
    ["SSL_CERT_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"];
/// A password manager may serve these through a pipe, which cannot be looked at without emptying it.
const FILE_OR_PIPE_VARIABLES: [&str; 2] = ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"];

pub fn check_tool_files() -> Result<(), SettingsError> {
    for variable in FILE_VARIABLES.into_iter().chain(FILE_OR_PIPE_VARIABLES) {
        let Some(path) = env::var_os(variable).map(PathBuf::from) else { continue };
        if FILE_OR_PIPE_VARIABLES.contains(&variable) && is_pipe(&path) {
            continue;
        }
        input::check(&path, MAX_TOOL_FILE_BYTES).map_err(|source| SettingsError::ToolFile {
            variable,
            path,
            source,
        })?;
    }
    Ok(())
}

fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}
