//! A path inside a sandbox's workspace.

use std::fmt;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::shared::names::WORKSPACE;

/// A path that means the same to sandboxd as it does to a command. It is displayed as the caller spelt it.
#[derive(Debug)]
pub struct WorkspacePath {
    given: String,
    normalised: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// sandboxd would put `/tmp/a` at `/workspace/tmp/a`, where no command looks.
    #[error(
        "{0} is outside {WORKSPACE}, the only folder that the file tools reach. Use a path inside it, or \
         execute_command."
    )]
    Outside(String),
    #[error("{0} contains `..`, which the file tools do not follow. Give the path from {WORKSPACE}.")]
    ParentSegment(String),
    #[error("the path contains a NUL character")]
    Nul,
}

impl WorkspacePath {
    pub fn parse(given: &str) -> Result<Self, PathError> {
        let relative = relative_to_workspace(given).ok_or_else(|| PathError::Outside(given.into()))?;
        let segments: Vec<&str> = relative.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
        if segments.contains(&"..") {
            return Err(PathError::ParentSegment(given.into()));
        }
        if given.contains('\0') {
            return Err(PathError::Nul);
        }
        Ok(Self { given: given.into(), normalised: segments.join("/") })
    }

    /// The one spelling of this path, relative to the workspace.
    pub fn normalised(&self) -> &str {
        &self.normalised
    }

    /// Where sandboxd's REST API serves the path.
    pub(super) fn url_path(&self) -> String {
        let mut segments = self.normalised.split('/').map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC));
        format!("/v1/files/{}", segments.join("/"))
    }
}

impl fmt::Display for WorkspacePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.given)
    }
}

fn relative_to_workspace(path: &str) -> Option<&str> {
    if let Some(rest) = path.strip_prefix(WORKSPACE)
        && (rest.is_empty() || rest.starts_with('/'))
    {
        return Some(rest);
    }
    let is_elsewhere = path.starts_with('/') || path == "~" || path.starts_with("~/");
    if is_elsewhere { None } else { Some(path) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_path(path: &str) -> String {
        WorkspacePath::parse(path).unwrap().url_path()
    }

    #[test]
    fn a_path_means_what_it_means_to_a_command() {
        for path in ["a/b c", "./a//b c", "/workspace/a/b c"] {
            assert_eq!(url_path(path), "/v1/files/a/b%20c");
        }
        assert_eq!(url_path("/workspace"), "/v1/files/");
        assert_eq!(url_path("50%?#"), "/v1/files/50%25%3F%23");
    }

    #[test]
    fn a_path_that_may_lead_elsewhere_is_refused() {
        for path in ["/tmp/a", "/workspace2/a", "~", "~/a"] {
            assert!(matches!(WorkspacePath::parse(path), Err(PathError::Outside(_))), "{path}");
        }
        for path in ["../a", "a/../b"] {
            assert!(matches!(WorkspacePath::parse(path), Err(PathError::ParentSegment(_))), "{path}");
        }
        assert!(matches!(WorkspacePath::parse("a\0"), Err(PathError::Nul)));
    }
}
