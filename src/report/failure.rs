use std::fmt;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failed,
    Usage,
    Undetermined,
    Interrupted,
    /// The exit code of a command that ran in a sandbox.
    Command(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Undetermined => 3,
            Self::Interrupted => 130,
            Self::Command(code) => code,
        }
    }
}

/// An error that knows its exit code and what to try next. Any other error exits with 1.
#[derive(Clone, Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    pub next: Option<String>,
}

impl Failure {
    fn new(exit: Exit, message: impl fmt::Display) -> Self {
        Self { exit, message: format!("{message:#}"), next: None }
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(Exit::Failed, message)
    }

    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub fn undetermined(message: impl fmt::Display) -> Self {
        Self::new(Exit::Undetermined, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted")
    }

    pub fn next(mut self, next: impl Into<String>) -> Self {
        self.next = Some(next.into());
        self
    }

    /// The whole cause chain, with the exit code and advice of the `Failure` inside it.
    pub fn of(error: &anyhow::Error) -> Self {
        let inner = error.downcast_ref::<Self>();
        Self {
            exit: inner.map_or(Exit::Failed, |failure| failure.exit),
            message: super::text::causes(error.as_ref()),
            next: inner.and_then(|failure| failure.next.clone()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
