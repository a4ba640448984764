//! What a read tells about a resource.

use super::ui::Failure;

/// The outcome of a read. An undetermined reading never permits a write, and is never reported as gone.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading<T> {
    Present(T),
    /// The service itself said that there is no such resource.
    Absent,
    /// The read failed, for this reason.
    Undetermined(String),
}

/// What was never read is undetermined.
impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self::Undetermined("it was not read".into())
    }
}

impl<T, E: Into<anyhow::Error>> From<Result<Option<T>, E>> for Reading<T> {
    fn from(read: Result<Option<T>, E>) -> Self {
        match read {
            Ok(Some(found)) => Self::Present(found),
            Ok(None) => Self::Absent,
            Err(error) => Self::Undetermined(Failure::of(&error.into()).message),
        }
    }
}

impl<T> Reading<T> {
    pub fn present(&self) -> Option<&T> {
        match self {
            Self::Present(found) => Some(found),
            Self::Absent | Self::Undetermined(_) => None,
        }
    }

    /// Why the read failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Undetermined(why) => Some(why),
            Self::Present(_) | Self::Absent => None,
        }
    }

    /// What is known, or the failure that says why nothing is.
    pub fn known(&self) -> Result<Option<&T>, Failure> {
        match self.failure() {
            Some(why) => Err(Failure::undetermined(why)),
            None => Ok(self.present()),
        }
    }
}

impl<T> Reading<Vec<T>> {
    /// The items that were seen. A failed list shows none, so check `failure` before relying on an empty one.
    pub fn items(&self) -> &[T] {
        self.present().map_or(&[], Vec::as_slice)
    }
}
