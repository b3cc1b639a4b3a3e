//! Why a request failed.

use std::error::Error;
use std::io;
use std::time::Duration;

use rustls::AlertDescription;
use serde::Deserialize;
use sexton_core::internal::{PageError, protobuf};
use sexton_core::{Failure, Resource};

use crate::collection::Collection;
use crate::text::{printable, with_causes};

/// A server that asks for a longer pause is asked again after this long.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A proxy's error page is cut to this many characters.
const MAX_MESSAGE_CHARS: usize = 1024;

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
    #[error("no reply within {} s", .0.as_secs_f64())]
    TimedOut(Duration),
    /// The reply, or one event of a watch, had more than this many bytes.
    #[error("the reply is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// The reply could not be understood.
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

    /// Whether this is a 404 that names this object of the collection. Any other 404 may come from a missing kind, a
    /// missing namespace or a proxy.
    pub fn proves_absent_from(&self, collection: &Collection, name: &str) -> bool {
        let mut resource = Resource::default();
        resource.plural = collection.plural.as_str().into();
        self.to_failure().proves_absent(&resource, name)
    }

    /// The same error in the core's terms.
    #[doc(hidden)]
    pub fn to_failure(&self) -> Failure {
        match self {
            Self::Refused(status) => {
                let mut failure = Failure::refused(status.code, &status.message);
                failure.subject = status.subject.as_ref().map(|(kind, name)| (kind.into(), name.into()));
                failure.retry_after = status.retry_after;
                failure
            }
            Self::Unreachable(why) => Failure::unreachable(why),
            // The connection held, so these concern one kind, as a gateway's errors do.
            Self::TimedOut(_) => Failure::refused(504, self.to_string()),
            Self::TooLarge(_) => Failure::refused(413, self.to_string()),
            Self::Aborted(_) | Self::Malformed(_) => Failure::refused(502, self.to_string()),
        }
    }

    /// What a GET would have answered, for an account that may only list and whose list lacks the object.
    #[doc(hidden)]
    pub fn absent(plural: &str, name: &str) -> Self {
        let status = Status::new(404, printable(&format!("{plural} \"{name}\" not found")));
        Self::Refused(Box::new(Status { subject: Some((plural.into(), name.into())), ..status }))
    }

    /// What the server answers with this HTTP status, for a simulator of it.
    #[doc(hidden)]
    pub fn refused(code: u16, message: &str) -> Self {
        Self::Refused(Box::new(Status::new(code, printable(message))))
    }

    /// Whether the object was changed or created by someone else first.
    pub(crate) fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// How long the server asks the client to wait. Zero if it does not ask.
    pub(crate) fn retry_after(&self) -> Duration {
        self.status().and_then(|status| status.retry_after).unwrap_or_default()
    }

    pub(crate) fn unreachable(error: &(dyn Error + 'static)) -> Self {
        Self::Unreachable(printable(&with_causes(error)))
    }

    pub(super) fn of_transport(error: &hyper::Error) -> Self {
        match h2_cause(error).filter(|cause| cause.is_reset() && cause.is_remote()) {
            Some(cause) => Self::Aborted(cause.to_string()),
            None => Self::unreachable(error),
        }
    }

    /// serde quotes a value of the wrong type, and that may be part of a Secret, so only the position is kept.
    pub(crate) fn malformed(error: serde_json::Error) -> Self {
        let what = if error.is_data() { "has an unexpected shape" } else { "is not JSON" };
        Self::Malformed(match error.line() {
            0 => format!("the reply {what}"),
            line => format!("the reply {what} at line {line}, column {}", error.column()),
        })
    }

    /// Whether the same request may succeed in JSON. An aggregated API can offer protobuf that it cannot write.
    pub(crate) fn may_be_due_to_protobuf(&self) -> bool {
        matches!(self, Self::Malformed(_)) || self.status().is_some_and(|status| status.code == 406)
    }
}

#[doc(hidden)]
impl From<PageError> for RequestError {
    fn from(error: PageError) -> Self {
        match error {
            PageError::NotAList => Self::Malformed("the reply is not a list".into()),
            PageError::Json(error) => Self::malformed(error),
        }
    }
}

pub(super) fn h2_cause(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref()
}

/// A failed attempt to send a request, with what the client needs to know beyond the error that its caller gets.
#[derive(Clone)]
pub(super) struct AttemptError {
    pub(super) error: RequestError,
    is_certificate_error: bool,
}

impl From<RequestError> for AttemptError {
    fn from(error: RequestError) -> Self {
        Self { error, is_certificate_error: false }
    }
}

impl AttemptError {
    pub(super) fn caused_by(cause: &(dyn Error + 'static), error: RequestError) -> Self {
        Self { error, is_certificate_error: is_certificate_error(cause) }
    }

    /// A rotated token or client certificate shows as 401, and a rotated certificate authority as a TLS error.
    pub(super) fn suggests_stale_credentials(&self) -> bool {
        self.is_certificate_error || self.error.code() == Some(401)
    }
}

/// Whether either side of a TLS connection rejected the other's certificate.
fn is_certificate_error(error: &(dyn Error + 'static)) -> bool {
    use AlertDescription::*;

    if let Some(tls) = error.downcast_ref::<rustls::Error>() {
        return matches!(
            tls,
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::NoCertificatesPresented
                | rustls::Error::AlertReceived(
                    BadCertificate
                        | CertificateExpired
                        | CertificateRequired
                        | CertificateRevoked
                        | CertificateUnknown
                        | UnsupportedCertificate
                )
        );
    }
    let Some(io) = error.downcast_ref::<io::Error>() else { return error.source().is_some_and(is_certificate_error) };
    // `source` would skip the error that an `io::Error` wraps.
    match io.get_ref() {
        Some(inner) if inner.is::<rustls::Error>() || inner.is::<io::Error>() || inner.source().is_some() => {
            is_certificate_error(inner)
        }
        // TLS 1.3 rejects a client's certificate after the handshake, and h2 keeps only the kind of that error.
        _ => io.kind() == io::ErrorKind::InvalidData,
    }
}

/// An error reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The HTTP status.
    pub code: u16,
    /// The server's message, safe to print.
    pub message: String,
    /// `details.kind` and `details.name`. A 404 means that an object is absent only if these name it.
    pub subject: Option<(String, String)>,
    /// How long the server asks the client to wait before it retries.
    pub retry_after: Option<Duration>,
    /// Whether the server's watch cache for the kind is not ready yet. Only its message tells this from overload.
    pub(crate) is_cache_initializing: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusBody {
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
    pub(super) fn new(code: u16, message: String) -> Self {
        Self { code, message, subject: None, retry_after: None, is_cache_initializing: false }
    }

    /// `code` is `None` for an error within a watch, which carries its own.
    pub(crate) fn parse(code: Option<u16>, retry_after: Option<&http::HeaderValue>, body: &[u8]) -> RequestError {
        let parsed = match protobuf::unwrap(body) {
            Ok(message) => protobuf::Schema::STATUS.deserialize(message),
            Err(_) => serde_json::from_slice(body),
        };
        let parsed: StatusBody = parsed.unwrap_or_default();
        let text = parsed.message.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned());
        let header = retry_after.and_then(|value| value.to_str().ok()?.trim().parse().ok());
        // Protobuf has zero for a number that is not set.
        let asked = parsed.details.as_ref().and_then(|details| details.retry_after_seconds);
        let seconds = header.or(asked.filter(|seconds| *seconds > 0));
        RequestError::Refused(Box::new(Self {
            code: code.or(parsed.code.filter(|code| *code > 0)).unwrap_or(500),
            is_cache_initializing: text.contains("initializing"),
            message: printable(&text.trim().chars().take(MAX_MESSAGE_CHARS).collect::<String>()),
            subject: parsed
                .details
                .filter(|details| !details.name.is_empty())
                .map(|details| (details.kind, details.name)),
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER)),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_error_is_recognised_by_its_type() {
        let tls = |error: rustls::Error| io::Error::other(io::Error::new(io::ErrorKind::InvalidData, error));
        let table = [
            (tls(rustls::CertificateError::UnknownIssuer.into()), true),
            (tls(rustls::Error::AlertReceived(AlertDescription::CertificateExpired)), true),
            (io::Error::new(io::ErrorKind::InvalidData, "an alert, as h2 passes it on"), true),
            (tls(rustls::Error::AlertReceived(AlertDescription::ProtocolVersion)), false),
            (io::Error::other("cannot resolve certificates.test"), false),
            (io::ErrorKind::ConnectionRefused.into(), false),
        ];
        for (error, expected) in table {
            assert_eq!(is_certificate_error(&error), expected, "{error}");
        }
    }

    #[test]
    fn a_missing_namespace_does_not_prove_its_namesake_absent() {
        let error = RequestError::absent("namespaces", "web");
        assert!(error.proves_absent_from(&Collection::new("", "v1", "namespaces"), "web"));
        assert!(!error.proves_absent_from(&Collection::new("", "v1", "pods"), "web"));
    }

    #[test]
    fn any_bytes_give_a_printable_status_with_a_bounded_pause() {
        let valid = r#"{"code":404,"message":"gone","details":{"kind":"pods","name":"web","retryAfterSeconds":3}}"#;
        let (pods, mut proofs) = (Collection::new("", "v1", "pods"), 0);
        sexton_sim::for_mangled(&[valid, "<html>404</html>", "120"], 20_000, |bytes| {
            let error = Status::parse(Some(404), http::HeaderValue::from_bytes(bytes).ok().as_ref(), bytes);
            let status = error.status().unwrap();
            assert!(status.code == 404 && status.retry_after <= Some(MAX_RETRY_AFTER));
            assert!(!status.message.contains(char::is_control));
            assert!(!error.proves_absent_from(&pods, ""));
            if error.proves_absent_from(&pods, "web") {
                assert!(String::from_utf8_lossy(bytes).contains(r#""web""#));
                proofs += 1;
            }
        });
        assert!(proofs > 100, "{proofs}");
    }
}
