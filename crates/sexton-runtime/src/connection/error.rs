//! Why a connection's configuration is unusable.

use std::fmt::Display;

use crate::text::printable;

/// Why a [`Connection`](crate::Connection) is unusable. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl ConnectError {
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref()))
    }

    pub(crate) fn of_kubeconfig(cause: impl Display) -> Self {
        Self::new(format!("cannot use the kubeconfig: {cause}"))
    }

    pub(crate) fn of_credentials(cause: impl Display) -> Self {
        Self::new(format!("cannot use the cluster's credentials: {cause}"))
    }
}
