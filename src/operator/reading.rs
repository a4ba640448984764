//! What a read tells about a resource.

use anyhow::Result;

use super::ui::Failure;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reading<T> {
    Present(T),
    #[default]
    Absent,
    Undetermined(String),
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
            _ => None,
        }
    }

    /// What is known, or the failure that says why nothing is.
    pub fn known(&self) -> Result<Option<&T>, Failure> {
        match self {
            Self::Undetermined(why) => Err(Failure::undetermined(why)),
            reading => Ok(reading.present()),
        }
    }
}
