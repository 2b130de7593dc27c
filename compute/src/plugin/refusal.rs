//! Why a plugin is not loaded.

use std::io;
use std::path::{Path, PathBuf};

use super::ABI_VERSION;
use crate::Error;

/// Why a plugin is not loaded. None of its code has run, unless this is [`Broken`](Self::Broken).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The allow-list does not have the name.
    #[error("it is not on the allow-list")]
    Unlisted,
    /// The library or its signature cannot be read.
    #[error("cannot read {path}: {1}", path = .0.display())]
    Unreadable(PathBuf, io::Error),
    /// This file, which would hold the signature, does not exist.
    #[error("it is unsigned: there is no {path}", path = .0.display())]
    Unsigned(PathBuf),
    /// This file is not a signature in minisign's current format.
    #[error("{path} is not a minisign signature: {1}", path = .0.display())]
    Malformed(PathBuf, String),
    /// None of the allow-list's keys made the signature.
    #[error("it is signed by a key that is not trusted")]
    UnknownKey,
    /// The signature does not match the library, or its own comment.
    #[error("it was altered: the signature does not match")]
    Altered,
    /// The signature is sound, but has this trusted comment, which is not that of this plugin.
    #[error("it is signed as {found:?}, not as {expected:?}")]
    #[non_exhaustive]
    SignedAsOther {
        /// The trusted comment.
        found: String,
        /// What it has to be.
        expected: String,
    },
    /// It is signed for this version of the interface.
    #[error("it is for ABI version {0}, and this is version {ABI_VERSION}")]
    OtherAbi(u64),
    /// This system cannot promise that the bytes that load are those that were checked.
    #[error("it cannot be loaded from sealed memory: {0}")]
    CannotSeal(io::Error),
    /// It was verified, and then did not load, or is not what its signature says.
    #[error("it is signed, but broken: {0}")]
    Broken(String),
}

impl Refusal {
    /// The [`Error::Unavailable`] of the plugin `name`.
    #[doc(hidden)]
    pub fn of(&self, name: &str) -> Error {
        Error::unavailable(name, format!("the plugin is refused: {self}"))
    }

    pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Unreadable(path.to_owned(), cause)
    }
}
