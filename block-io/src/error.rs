//! Shorthands for errors with a message.

use std::fmt::Display;
use std::io::{Error, ErrorKind};

/// The caller asked for something that can never work.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message.into())
}

/// Says what was being done when `cause` happened, and keeps its kind.
pub(crate) fn context(doing: impl Display, cause: impl Into<Error>) -> Error {
    let cause = cause.into();
    Error::new(cause.kind(), format!("{doing}: {cause}"))
}

/// A forked child used something that only works in the parent.
pub(crate) fn inherited(what: &str) -> Error {
    Error::other(format!(
        "this {what} belongs to the process that forked this one; drop it and make a new one"
    ))
}
