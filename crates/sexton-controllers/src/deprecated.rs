//! Earlier names of public items.

/// A failed request, in the core's terms.
#[deprecated(note = "use `RequestError::to_failure`")]
pub fn failure(error: &sexton_runtime::RequestError) -> sexton_core::Failure {
    error.to_failure()
}
