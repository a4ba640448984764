//! Checks the files that the environment names for the TLS and AWS libraries, which read them whole.

use std::env;
use std::path::PathBuf;

use super::error::SettingsError;
use crate::shared::input;

const FILE_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

pub fn check_tool_files() -> Result<(), SettingsError> {
    for variable in FILE_VARIABLES {
        let Some(path) = env::var_os(variable).map(PathBuf::from) else { continue };
        if let Err(source) = input::check_tool_file(&path) {
            return Err(SettingsError::ToolFile { variable, path, source });
        }
    }
    Ok(())
}
