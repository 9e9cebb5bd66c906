//! The error for what the user gave, which ends a command with status 2.

use std::fmt::Display;

use hopscope_reporter::capture::CaptureError;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct InvalidInput(String);

/// An argument, a setting or an input file that cannot be used. The text names it.
pub fn invalid_input(cause: impl Display) -> anyhow::Error {
    InvalidInput(cause.to_string()).into()
}

pub fn is_invalid_input(error: &anyhow::Error) -> bool {
    error.is::<InvalidInput>() || error.is::<CaptureError>()
}
