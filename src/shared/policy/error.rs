//! Why a policy cannot be used.

use std::path::PathBuf;
use std::{fmt, io};

use itertools::Itertools;
use miette::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("read the policy {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{} is larger than {max_kib} KiB", path.display())]
    TooLarge { path: PathBuf, max_kib: usize },
    /// The text does not parse, or does not fit the schema.
    #[error("{}", .0.iter().join("\n"))]
    Invalid(Vec<Problem>),
    #[error("load the built-in policy schema")]
    Schema(#[source] Box<dogwood_language::Error>),
}

/// An error or a warning at one place in a policy's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    file: String,
    line: usize,
    column: usize,
    message: String,
}

impl Problem {
    /// Finds where in `text` the diagnostic points. One that points past the end is placed at the end.
    pub(super) fn locate(file: &str, text: &str, diagnostic: &dyn Diagnostic) -> Self {
        let first_label = diagnostic.labels().and_then(|mut labels| labels.next());
        let offset = first_label.map_or(0, |label| label.offset());
        let message = match diagnostic.help() {
            Some(help) => format!("{diagnostic} ({help})"),
            None => diagnostic.to_string(),
        };
        Self::at(file, text, offset, message)
    }

    pub(super) fn prefixed(self, prefix: &str) -> Self {
        Self { message: format!("{prefix}: {}", self.message), ..self }
    }

    pub(super) fn at(file: &str, text: &str, offset: usize, message: String) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            file: file.to_owned(),
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            message,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: {}", self.file, self.line, self.column, self.message)
    }
}
