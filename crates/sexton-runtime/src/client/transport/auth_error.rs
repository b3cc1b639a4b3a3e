//! kube's authentication errors, made safe to log.

use kube::client::AuthError;

use crate::connection::error::ConnectError;
use crate::text::with_causes;

/// kube's errors quote an auth provider's output, which holds credentials.
pub(super) fn redact(error: &(dyn std::error::Error + 'static)) -> ConnectError {
    let auth = match error.downcast_ref() {
        Some(kube::Error::Auth(auth)) => Some(auth),
        _ => error.downcast_ref(),
    };
    let cause = match auth {
        Some(AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_) | AuthError::AuthExec(_)) => {
            "the auth provider's command failed".into()
        }
        _ => with_causes(error),
    };
    ConnectError::of_credentials(cause)
}
