//! Why a request failed.

use std::time::Duration;

use serde::Deserialize;

use crate::printable;

/// A server that asks for a longer pause is asked again after this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A proxy's error page is cut to this many characters.
const LONGEST_MESSAGE: usize = 1024;

/// Why a request failed. For a write, only a 4xx [`Status`] says that it had no effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The server answered with an error.
    #[error("{} (HTTP {})", .0.message, .0.code)]
    Refused(Box<Status>),
    /// There was no connection, or it broke.
    #[error("{0}")]
    Unreachable(String),
    /// The connection held, but the server broke off this one reply.
    #[error("the server broke off its reply: {0}")]
    Aborted(String),
    /// The connection held, but the reply did not come in time.
    #[error("no reply within {} s", .0.as_secs())]
    TimedOut(Duration),
    /// The reply, or one event of a watch, had more than this many bytes.
    #[error("the reply is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// The reply made no sense.
    #[error("{0}")]
    Malformed(String),
}

impl RequestError {
    /// What the server said, if it answered with an error.
    pub fn status(&self) -> Option<&Status> {
        if let Self::Refused(status) = self { Some(status) } else { None }
    }

    /// The HTTP status, if the server answered with an error.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// Whether this is a 404 that names the object. Any other 404 may come from a missing kind or a proxy.
    pub fn proves_absent(&self, name: &str) -> bool {
        self.status()
            .is_some_and(|status| status.code == 404 && status.subject.as_ref().is_some_and(|(_, each)| each == name))
    }

    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable(printable(&crate::text::with_causes(error)))
    }

    pub(super) fn of_transport(error: &hyper::Error) -> Self {
        match h2_cause(error).filter(|cause| cause.is_reset() && cause.is_remote()) {
            Some(cause) => Self::Aborted(cause.to_string()),
            None => Self::unreachable(error),
        }
    }

    /// serde quotes a value of the wrong type, and that may be part of a Secret, so only the position is kept.
    pub(crate) fn malformed(error: &serde_json::Error) -> Self {
        let what = if error.is_data() { "has an unexpected shape" } else { "is not JSON" };
        Self::Malformed(format!("the reply {what} at line {}, column {}", error.line(), error.column()))
    }
}

pub(super) fn h2_cause(error: &hyper::Error) -> Option<&h2::Error> {
    std::error::Error::source(error)?.downcast_ref()
}

/// An error reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The HTTP status.
    pub code: u16,
    /// The server's words, safe to print.
    pub message: String,
    /// `details.kind` and `details.name`. A 404 means that an object is absent only if these name it.
    pub subject: Option<(String, String)>,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    code: Option<u16>,
    message: Option<String>,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    kind: String,
    name: String,
    retry_after_seconds: Option<u64>,
}

impl Status {
    /// `code` is `None` for an error within a watch, which carries its own.
    pub(crate) fn parse(code: Option<u16>, retry_after: Option<&http::HeaderValue>, body: &[u8]) -> RequestError {
        let parsed: Body = serde_json::from_slice(body).unwrap_or_default();
        let text = parsed.message.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned());
        let header = retry_after.and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let seconds = header.or(parsed.details.as_ref().and_then(|details| details.retry_after_seconds));
        RequestError::Refused(Box::new(Self {
            code: code.or(parsed.code).unwrap_or(500),
            message: printable(&text.trim().chars().take(LONGEST_MESSAGE).collect::<String>()),
            subject: parsed
                .details
                .filter(|details| !details.name.is_empty())
                .map(|details| (details.kind, details.name)),
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_PAUSE)),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_give_a_printable_status_with_a_bounded_pause() {
        let valid = r#"{"code":404,"message":"gone","details":{"kind":"pods","name":"web","retryAfterSeconds":3}}"#;
        let mut proofs = 0;
        crate::mangle::for_mangled(&[valid, "<html>404</html>", "120"], 20_000, |bytes| {
            let error = Status::parse(Some(404), http::HeaderValue::from_bytes(bytes).ok().as_ref(), bytes);
            let status = error.status().unwrap();
            assert!(status.code == 404 && status.retry_after <= Some(LONGEST_PAUSE));
            assert!(!status.message.contains(char::is_control));
            assert!(!error.proves_absent(""));
            if error.proves_absent("web") {
                assert!(String::from_utf8_lossy(bytes).contains(r#""web""#));
                proofs += 1;
            }
        });
        assert!(proofs > 100, "{proofs}");
    }
}
