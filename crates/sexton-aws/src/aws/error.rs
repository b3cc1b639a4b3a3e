//! Why a call failed.

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use sexton_cloud::cloud::{Error, ErrorKind};

const MAX_MESSAGE_CHARS: usize = 400;

fn classify(code: &str, status: Option<u16>) -> ErrorKind {
    match (code, status) {
        ("Throttling" | "ThrottlingException" | "RequestLimitExceeded" | "PriorRequestNotComplete", _)
        | (_, Some(429)) => ErrorKind::Throttled,
        (
            "ResourceInUse"
            | "DependencyViolation"
            | "InvalidIPAddress.InUse"
            | "VolumeInUse"
            | "IncorrectState"
            | "InvalidNetworkInterface.InUse",
            _,
        ) => ErrorKind::InUse,
        (_, None | Some(..400 | 408 | 500..)) => ErrorKind::Unanswered,
        _ if code.ends_with("NotFound") => ErrorKind::NotFound,
        _ if code.contains("Duplicate") => ErrorKind::AlreadyExists,
        _ => ErrorKind::Refused,
    }
}

pub(super) fn from_sdk<E>(action: &str, error: &SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let (code, status) = (error.code().unwrap_or_default(), error.raw_response().map(|raw| raw.status().as_u16()));
    let message = match status {
        _ if !code.is_empty() => format!("{code}: {}", error.message().unwrap_or("no message")),
        Some(status) => format!("the reply (HTTP {status}) is not one of AWS's"),
        None => {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
        }
    };
    Error::new(classify(code, status), format!("{action}: {}", sanitize(&message))).with_code(code)
}

pub(super) fn missing_id(action: &str) -> Error {
    Error::new(ErrorKind::Unanswered, format!("{action}: the reply names no resource"))
}

/// Cuts AWS's message down. The later lines of a signature error quote the request, with its session token. The encoded
/// part of an authorization failure differs each time, so each retry would record a new Event.
fn sanitize(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let end = ["Encoded authorization", "The Canonical String"].iter().filter_map(|marker| line.find(marker)).min();
    line[..end.unwrap_or(line.len())].trim().chars().take(MAX_MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_named_error_proves_absence() {
        let table = [
            ("InvalidGroup.NotFound", Some(400), ErrorKind::NotFound),
            ("", Some(404), ErrorKind::Refused),
            ("", Some(200), ErrorKind::Unanswered),
            ("", None, ErrorKind::Unanswered),
            ("InternalError", Some(500), ErrorKind::Unanswered),
            ("RequestLimitExceeded", Some(503), ErrorKind::Throttled),
            ("DuplicateTargetGroupName", Some(400), ErrorKind::AlreadyExists),
            ("DependencyViolation", Some(400), ErrorKind::InUse),
            ("AuthFailure", Some(401), ErrorKind::Refused),
        ];
        for (code, status, expected) in table {
            assert_eq!(classify(code, status), expected, "{code}");
        }
    }

    #[test]
    fn a_quoted_request_is_left_out() {
        assert_eq!(sanitize("No match.\n\nThe Canonical String was\nx-amz-security-token:secret"), "No match.");
        assert_eq!(sanitize("Denied. Encoded authorization failure message: abc"), "Denied.");
    }
}
