//! Failed requests, and what a failure proves.

use std::fmt;
use std::time::Duration;

use crate::model::catalog::Resource;
use crate::model::failure_cause::FailureCause;
use crate::model::name::Name;

/// Why a request failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The HTTP status; `None` when no reply came.
    pub status: Option<u16>,
    /// The server's or the transport's words.
    pub message: String,
    /// `details.kind` and `details.name` of the server's Status.
    pub subject: Option<(Name, Name)>,
    /// The server's `Retry-After`.
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// A reply with an error status.
    pub fn refused(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), message: message.into(), ..Self::default() }
    }

    /// No reply at all: the server may be down, or may come back with another state.
    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// Whether it proves that the object does not exist. A missing CRD, group, version or proxy route also answers
    /// 404, but does not name the object.
    pub fn proves_absent(&self, resource: &Resource, name: &str) -> bool {
        let names_it = |(kind, named): &(Name, Name)| {
            named == name && (kind.is_empty() || *kind == resource.plural || kind.eq_ignore_ascii_case(&resource.kind))
        };
        self.status == Some(404) && self.subject.as_ref().is_some_and(names_it)
    }

    /// Whether the object may have changed since it was read. A patch whose uid or test fails gets 422.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self.status, Some(409 | 422)) && !self.is_from_admission()
    }

    /// Whether a webhook or a policy refused a write, or a webhook failed.
    pub fn is_from_admission(&self) -> bool {
        FailureCause::Admission.explains(self)
    }

    /// Whether a write will fail again until somebody changes a rule.
    pub(crate) fn is_refusal(&self) -> bool {
        self.is_from_admission() || matches!(self.status, Some(400 | 403 | 405))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{} (HTTP {status})", self.message),
            None => f.write_str(&self.message),
        }
    }
}
