//! The causes of a failure that the API server gives only in its message.

use crate::model::failure::Failure;

/// What refused a request or made it fail, where the status code does not say.
///
/// These causes have no code or reason of their own, so the message is read here, and nowhere else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    /// An admission webhook or policy refused the write, or the webhook failed.
    Admission,
    /// RBAC or another authorizer refused the request.
    Authorization,
    /// The kind's conversion webhook failed.
    ConversionWebhook,
    /// An admission webhook could not be called, or gave no valid answer. It implies [`Admission`](Self::Admission).
    WebhookCall,
}

impl FailureCause {
    /// Whether the server's reply shows this cause.
    pub fn explains(self, failure: &Failure) -> bool {
        let says = |words: &str| failure.status.is_some() && failure.message.contains(words);
        match self {
            Self::Admission => ["admission webhook", "failed calling webhook", "AdmissionPolicy"].into_iter().any(says),
            Self::Authorization => failure.status == Some(403) && says("User \"") && says(" cannot "),
            Self::ConversionWebhook => says("conversion webhook"),
            Self::WebhookCall => says("failed calling webhook"),
        }
    }

    /// The admission webhook that the server's reply names, if any.
    pub fn webhook_name(failure: &Failure) -> Option<&str> {
        Some(failure.message.split_once("webhook \"")?.1.split_once('"')?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::FailureCause::*;
    use super::*;

    #[test]
    fn a_cause_is_read_only_from_a_reply() {
        let table = [
            (Failure::refused(409, r#"admission webhook "a.test" denied the request"#), Some(Admission)),
            (Failure::refused(500, "Internal error occurred: failed calling webhook"), Some(Admission)),
            (Failure::refused(422, "ValidatingAdmissionPolicy 'a' denied request"), Some(Admission)),
            (Failure::refused(403, r#"User "a" cannot delete resource "pods""#), Some(Authorization)),
            (Failure::refused(403, r#"admission webhook "a.test" denied the request: you cannot go"#), Some(Admission)),
            (Failure::refused(422, "field cannot be changed"), None),
            (Failure::refused(500, "conversion webhook for a.test/v1 failed"), Some(ConversionWebhook)),
            (Failure::unreachable("failed calling webhook"), None),
        ];
        for (failure, expected) in table {
            let causes = [Admission, Authorization, ConversionWebhook];
            let found: Vec<_> = causes.into_iter().filter(|cause| cause.explains(&failure)).collect();
            assert_eq!(found, Vec::from_iter(expected), "{failure}");
        }
    }
}
