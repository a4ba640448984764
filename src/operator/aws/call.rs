//! Sorts the SDK's errors. Only a named error code means that something is absent.

use std::fmt;

use anyhow::{Context, Result};
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};

use crate::operator::ui::Failure;
use crate::shared::text::causes;

#[derive(Debug)]
pub struct AwsError {
    pub code: String,
    pub message: String,
}

impl AwsError {
    fn new<E: ProvideErrorMetadata + std::error::Error + 'static>(error: SdkError<E>) -> Self {
        let message = error.message().map_or_else(|| causes(&error), str::to_owned);
        Self { code: error.code().unwrap_or_default().to_owned(), message }
    }

    pub fn is(error: &anyhow::Error, code: &str) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| error.code == code)
    }
}

impl fmt::Display for AwsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.code.is_empty() { f.write_str(&self.message) } else { write!(f, "{}: {}", self.code, self.message) }
    }
}

impl std::error::Error for AwsError {}

pub trait ServiceError: ProvideErrorMetadata + std::error::Error + 'static {}
impl<E: ProvideErrorMetadata + std::error::Error + 'static> ServiceError for E {}

pub fn read<T>(what: &str, result: Result<T, SdkError<impl ServiceError>>) -> Result<T> {
    Ok(result.map_err(|error| Failure::undetermined(format!("cannot {what}: {}", AwsError::new(error))))?)
}

pub fn find<T>(what: &str, absent: &[&str], result: Result<T, SdkError<impl ServiceError>>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code().is_some_and(|code| absent.contains(&code)) => Ok(None),
        result => read(what, result).map(Some),
    }
}

pub fn write<T>(what: &str, result: Result<T, SdkError<impl ServiceError>>) -> Result<T> {
    result.map_err(AwsError::new).with_context(|| what.to_owned())
}

/// A write for which `harmless` means that it has already happened: in an attempt whose reply was lost, or in another run.
pub fn converge<T>(what: &str, harmless: &str, result: Result<T, SdkError<impl ServiceError>>) -> Result<()> {
    match write(what, result) {
        Err(error) if !AwsError::is(&error, harmless) => Err(error),
        _ => Ok(()),
    }
}
