//! Why a call to a cloud failed.

use sexton_runtime::printable;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Throttled,
    /// A write may or may not have taken effect.
    Unanswered,
    NotFound,
    AlreadyExists,
    /// It may work later, when another resource or operation is out of the way.
    InUse,
    /// The resource must stay: it has deletion protection, or has changed since it was judged.
    Protected,
    Refused,
}

impl ErrorKind {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Unanswered => "unanswered",
            Self::NotFound => "not_found",
            Self::AlreadyExists => "exists",
            Self::InUse => "in_use",
            Self::Protected | Self::Refused => "refused",
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The cloud's name for the error, or empty.
    pub code: String,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, code: String::new(), message: printable(message.as_ref()) }
    }

    pub fn context(self, what: &str) -> Self {
        Self { message: format!("{}: {}", printable(what), self.message), ..self }
    }

    pub fn with_code(self, code: impl Into<String>) -> Self {
        Self { code: code.into(), ..self }
    }
}

/// Turns an error of this kind into `None`, for a call where that counts as success.
pub fn ignore<T>(kind: ErrorKind, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == kind => Ok(None),
        outcome => outcome.map(Some),
    }
}
