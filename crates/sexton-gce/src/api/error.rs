//! Why a request or an operation failed.

use serde_json::Value;
use sexton_cloud::cloud::{Error, ErrorKind};

const MAX_MESSAGE_CHARS: usize = 400;

/// A reply spells a reason as `resourceNotReady`, and an operation as `RESOURCE_NOT_READY`.
fn classify(reason: &str, status: u16) -> ErrorKind {
    match (reason.replace('_', "").to_lowercase().trim_start_matches("resource"), status) {
        ("ratelimitexceeded" | "userratelimitexceeded" | "operationrateexceeded", _) | (_, 429) => ErrorKind::Throttled,
        ("inusebyanotherresource" | "notready" | "conditionnotmet", _) => ErrorKind::InUse,
        ("notfound", _) => ErrorKind::NotFound,
        ("alreadyexists", _) => ErrorKind::AlreadyExists,
        (_, 408 | 500..) => ErrorKind::Unanswered,
        _ => ErrorKind::Refused,
    }
}

/// Takes the body of a refusal, or an operation that has an error. The error's code is the HTTP status.
pub(super) fn from_reply(action: &str, status: u16, body: &Value) -> Error {
    let first = &body["error"]["errors"][0];
    let reason = first["reason"].as_str().or(first["code"].as_str()).unwrap_or_default();
    let message = first["message"].as_str().or(body["error"]["message"].as_str());
    let message: String =
        message.unwrap_or("the reply is not one of Google's").chars().take(MAX_MESSAGE_CHARS).collect();
    let message = format!("{action}: {message} ({})", format!("HTTP {status} {reason}").trim_end());
    Error::new(classify(reason, status), message).with_code(status.to_string())
}

/// The URL is left out, since it may hold a user's password.
pub(super) fn unanswered(action: &str, error: reqwest::Error) -> Error {
    let causes = sexton_runtime::internal::with_causes(&error.without_url());
    Error::new(ErrorKind::Unanswered, format!("{action}: no reply from Google: {causes}"))
}

pub(super) fn malformed(action: &str, why: &str) -> Error {
    Error::new(ErrorKind::Unanswered, format!("{action}: the reply is not as expected: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_is_no_denial_and_only_a_named_reason_proves_absence() {
        let table = [
            ("rateLimitExceeded", 403, ErrorKind::Throttled),
            ("forbidden", 403, ErrorKind::Refused),
            ("QUOTA_EXCEEDED", 403, ErrorKind::Refused),
            ("resourceInUseByAnotherResource", 400, ErrorKind::InUse),
            ("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", 400, ErrorKind::InUse),
            ("notFound", 404, ErrorKind::NotFound),
            ("RESOURCE_NOT_FOUND", 404, ErrorKind::NotFound),
            ("", 404, ErrorKind::Refused),
            ("backendError", 503, ErrorKind::Unanswered),
        ];
        for (reason, status, expected) in table {
            assert_eq!(classify(reason, status), expected, "{reason}");
        }
    }
}
