//! Why a call failed.

use std::fmt;

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use sexton_runtime::printable;

const LONGEST_MESSAGE: usize = 400;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Throttled,
    /// A write may or may not have taken effect.
    Unanswered,
    NotFound,
    Exists,
    InUse,
    /// Deletion protection is on.
    Protected,
    Refused,
}

impl Cause {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Unanswered => "unanswered",
            Self::NotFound => "not_found",
            Self::Exists => "exists",
            Self::InUse => "in_use",
            Self::Protected | Self::Refused => "refused",
        }
    }

    fn of(code: &str, status: Option<u16>) -> Self {
        match (code, status) {
            ("Throttling" | "ThrottlingException" | "RequestLimitExceeded" | "PriorRequestNotComplete", _)
            | (_, Some(429)) => Self::Throttled,
            (
                "ResourceInUse" | "DependencyViolation" | "InvalidIPAddress.InUse" | "VolumeInUse" | "IncorrectState",
                _,
            ) => Self::InUse,
            (_, None | Some(..400 | 408 | 500..)) => Self::Unanswered,
            _ if code.ends_with("NotFound") => Self::NotFound,
            _ if code.contains("Duplicate") => Self::Exists,
            _ => Self::Refused,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub(crate) cause: Cause,
    /// AWS's name for the error, or empty.
    pub(super) code: String,
    message: String,
}

impl Error {
    pub(super) fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        Self { cause, code: String::new(), message: printable(message.as_ref()) }
    }

    pub(super) fn of<E>(action: &str, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let (code, status) = (error.code().unwrap_or_default(), error.raw_response().map(|raw| raw.status().as_u16()));
        let words = match status {
            _ if !code.is_empty() => format!("{code}: {}", error.message().unwrap_or("no message")),
            Some(status) => format!("the reply (HTTP {status}) is not one of AWS's"),
            None => {
                let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
                causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
            }
        };
        Self { code: code.into(), ..Self::new(Cause::of(code, status), format!("{action}: {}", brief(&words))) }
    }

    pub(super) fn incomplete(action: &str) -> Self {
        Self::new(Cause::Unanswered, format!("{action}: the reply names no resource"))
    }
}

/// Later lines of a signature error quote the request, with its session token. The encoded part of a refusal is
/// different each time, which would make each retry a new Event.
fn brief(words: &str) -> String {
    let line = words.lines().next().unwrap_or_default();
    let end = ["Encoded authorization", "The Canonical String"].iter().filter_map(|mark| line.find(mark)).min();
    line[..end.unwrap_or(line.len())].trim().chars().take(LONGEST_MESSAGE).collect()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// For a call whose aim is met if it fails for this cause.
pub(super) fn allow<T>(cause: Cause, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.cause == cause => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_named_error_proves_absence() {
        let table = [
            ("InvalidGroup.NotFound", Some(400), Cause::NotFound),
            ("", Some(404), Cause::Refused),
            ("", Some(200), Cause::Unanswered),
            ("", None, Cause::Unanswered),
            ("InternalError", Some(500), Cause::Unanswered),
            ("RequestLimitExceeded", Some(503), Cause::Throttled),
            ("DuplicateTargetGroupName", Some(400), Cause::Exists),
            ("DependencyViolation", Some(400), Cause::InUse),
            ("AuthFailure", Some(401), Cause::Refused),
        ];
        for (code, status, expected) in table {
            assert_eq!(Cause::of(code, status), expected, "{code}");
        }
    }

    #[test]
    fn a_quoted_request_is_left_out() {
        assert_eq!(brief("No match.\n\nThe Canonical String was\nx-amz-security-token:secret"), "No match.");
        assert_eq!(brief("Denied. Encoded authorization failure message: abc"), "Denied.");
    }
}
