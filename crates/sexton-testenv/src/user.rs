//! Users other than the administrator.

use std::fmt;
use std::path::{Path, PathBuf};

/// A user with a client certificate of their own, and no rights but those that RBAC gives them.
/// Made by [`Cluster::user`](crate::Cluster::user).
pub struct User {
    pub(crate) config: kube::Config,
    pub(crate) kubeconfig: PathBuf,
}

impl User {
    /// A new client. It works for as long as the calling runtime lives.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        kube::Client::try_from(self.config()).expect("the cluster's own certificates make a client")
    }

    /// The user's configuration.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// The user's kubeconfig file, which goes with the cluster.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }
}

impl fmt::Debug for User {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("User").field("kubeconfig", &self.kubeconfig).finish_non_exhaustive()
    }
}
