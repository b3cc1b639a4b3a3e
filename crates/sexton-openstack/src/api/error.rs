//! Why a request failed.

use serde_json::Value;
use sexton_cloud::cloud::{Error, ErrorKind};

const MAX_MESSAGE_CHARS: usize = 400;

/// Octavia has a `faultstring`. The others have one object, under a name of their own, with a `message`.
fn message_of(body: &Value) -> Option<&str> {
    body["faultstring"].as_str().or_else(|| body.as_object()?.values().find_map(|inner| inner["message"].as_str()))
}

/// The error's code is the HTTP status.
pub(super) fn from_reply(action: &str, status: u16, body: &[u8]) -> Error {
    let body = serde_json::from_slice(body).unwrap_or_default();
    let message = message_of(&body);
    let kind = match status {
        // A proxy or a wrong endpoint answers 404 too, but not in the service's words.
        404 if message.is_some() => ErrorKind::NotFound,
        409 if message.is_some_and(|message| message.to_lowercase().contains("quota")) => ErrorKind::Refused,
        409 => ErrorKind::InUse,
        412 => ErrorKind::Protected,
        429 => ErrorKind::Throttled,
        501 => ErrorKind::Refused,
        408 | 500.. => ErrorKind::Unanswered,
        _ => ErrorKind::Refused,
    };
    let message = match kind {
        ErrorKind::Protected => "it has changed since it was read",
        _ => message.unwrap_or("the reply is not one of OpenStack's"),
    };
    // The id of the request differs each time, so each retry would record a new Event.
    let message: String =
        message.split("(Request-ID").next().unwrap_or_default().chars().take(MAX_MESSAGE_CHARS).collect();
    Error::new(kind, format!("{action}: {} (HTTP {status})", message.trim())).with_code(status.to_string())
}

/// The URL is left out, since it may hold a user's password.
pub(super) fn unanswered(action: &str, error: reqwest::Error) -> Error {
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the cloud").to_owned();
    let causes = sexton_runtime::internal::with_causes(&error.without_url());
    Error::new(ErrorKind::Unanswered, format!("{action}: no reply from {host}: {causes}"))
}

/// For a reply that says it has succeeded. A write may have taken effect.
pub(super) fn malformed(action: &str, what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unanswered, format!("{action}: the reply is not as expected: {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_own_words_prove_absence() {
        let table = [
            (404, r#"{"faultstring": "Not found."}"#, ErrorKind::NotFound),
            (404, r#"{"itemNotFound": {"message": "No volume."}}"#, ErrorKind::NotFound),
            (404, "<html>Not Found</html>", ErrorKind::Refused),
            (302, "", ErrorKind::Refused),
            (
                409,
                r#"{"NeutronError": {"message": "Quota exceeded for resources: ['floatingip']."}}"#,
                ErrorKind::Refused,
            ),
            (409, r#"{"faultstring": "It is immutable."}"#, ErrorKind::InUse),
            (503, "", ErrorKind::Unanswered),
        ];
        for (status, body, expected) in table {
            assert_eq!(from_reply("Get", status, body.as_bytes()).kind, expected, "{status} {body}");
        }
    }
}
