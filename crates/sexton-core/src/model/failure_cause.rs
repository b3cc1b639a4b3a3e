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
    /// An admission webhook took too long. It implies [`WebhookCall`](Self::WebhookCall).
    WebhookTimeout,
    /// An admission webhook has side effects, so the API server does not send it a dry run.
    DryRunUnsupported,
    /// An admission policy or its binding cannot be evaluated.
    PolicyConfiguration,
    /// The parameters of a binding do not exist. It implies [`PolicyConfiguration`](Self::PolicyConfiguration).
    PolicyParameters,
}

/// How the messages of webhooks and policies begin.
const ADMISSION_OPENINGS: [&str; 3] =
    ["admission webhook \"", "failed calling webhook \"", "ValidatingAdmissionPolicy '"];

impl FailureCause {
    /// Whether the server's reply shows this cause.
    pub fn explains(self, failure: &Failure) -> bool {
        let says = |words: &str| failure.status.is_some() && failure.message.contains(words);
        match self {
            Self::Admission => ["admission webhook", "failed calling webhook", "AdmissionPolicy"].into_iter().any(says),
            Self::Authorization => failure.status == Some(403) && says("User \"") && says(" cannot "),
            Self::ConversionWebhook => says("conversion webhook"),
            Self::WebhookCall => says("failed calling webhook"),
            Self::WebhookTimeout => {
                says("failed calling webhook") && ["deadline exceeded", "Timeout", "i/o timeout"].into_iter().any(says)
            }
            Self::DryRunUnsupported => says("does not support dry run"),
            Self::PolicyConfiguration => says("denied request: failed to configure"),
            Self::PolicyParameters => says("no params found for policy binding"),
        }
    }

    /// The admission webhook that the server's reply names, if any.
    pub fn webhook_name(failure: &Failure) -> Option<&str> {
        Some(failure.message.split_once("webhook \"")?.1.split_once('"')?.0)
    }

    /// The admission policy that the server's reply names, with its binding if it names one too.
    pub fn policy_name(failure: &Failure) -> Option<(&str, Option<&str>)> {
        let (before, _) = failure.message.split_once("' denied request")?;
        let (_, names) = before.split_once("olicy '")?;
        Some(names.split_once("' with binding '").map_or((names, None), |(policy, binding)| (policy, Some(binding))))
    }

    /// Each refusal by admission that a condition or an Event quotes.
    pub fn quoted_refusals(message: &str) -> Vec<Failure> {
        let openings = ADMISSION_OPENINGS.iter().flat_map(|opening| message.match_indices(opening));
        let mut bounds: Vec<usize> = openings.map(|(start, _)| start).chain([message.len()]).collect();
        bounds.sort_unstable();
        let quoted = bounds.windows(2).map(|bounds| message[bounds[0]..bounds[1]].trim_end_matches([' ', ',']));
        quoted.map(|words| Failure::refused(500, words)).collect()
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

    #[test]
    fn each_refusal_in_a_condition_is_found_with_its_names() {
        let message = r#"Failed to delete all resource types, 3 remaining: admission webhook "a.test" denied the request: no,
            ValidatingAdmissionPolicy 'p' with binding 'b' denied request: it's kept, ValidatingAdmissionPolicy 'q' denied request"#;
        let refusals = FailureCause::quoted_refusals(message);
        let names: Vec<_> =
            refusals.iter().map(|each| (FailureCause::webhook_name(each), FailureCause::policy_name(each))).collect();
        assert_eq!(names, [(Some("a.test"), None), (None, Some(("p", Some("b")))), (None, Some(("q", None)))]);
        assert_eq!(FailureCause::quoted_refusals("the disk is busy"), []);
    }
}
