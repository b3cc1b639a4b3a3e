//! The real kube-controller-manager, for the controllers that Sexton does not replace.

use std::path::{Path, PathBuf};

use crate::api::Api;
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::{Builder, Result};

const FLAGS: &[&str] = &[
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=1000",
    "--kube-api-burst=1000",
    // By default it makes a folder under /usr.
    "--flex-volume-plugin-dir=flex-volumes",
];

/// The simulated node sends no heartbeats, and binds claims itself.
const REPLACED_BY_NODE: [&str; 2] = ["node-lifecycle-controller", "persistentvolume-binder-controller"];

/// How to run it. A relative path is in the sandbox.
pub(crate) struct Manager<'a> {
    pub(crate) program: &'a Path,
    pub(crate) kubeconfig: &'a Path,
    pub(crate) authority: &'a Path,
    pub(crate) token_key: Option<PathBuf>,
    pub(crate) feature_gates: &'a [String],
    pub(crate) builder: &'a Builder,
}

impl Manager<'_> {
    pub(crate) fn spawn(self, sandbox: &Sandbox) -> Result<Server> {
        let mut command = sandbox.command(self.program);
        let replaced_by_node = REPLACED_BY_NODE.into_iter().filter(|_| self.builder.simulates_node);
        let replaced = self.builder.controllers.replaced().chain(replaced_by_node);
        let left_out: String = replaced.map(|name| format!(",-{name}")).collect();
        command.arg(format!("--controllers=*{left_out}")).args(FLAGS).args(self.feature_gates);
        command.arg("--kubeconfig").arg(self.kubeconfig).arg("--root-ca-file").arg(self.authority);
        if let Some(key) = self.token_key {
            command.arg("--service-account-private-key-file").arg(key);
        }
        Server::spawn(sandbox, "kube-controller-manager", command)
    }
}

/// kube-controller-manager serves no port here, so this waits for the first object that it creates.
pub(crate) async fn ready(server: &Server, api: &Api) -> Result<()> {
    server
        .wait_until(|| async { api.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await.map(drop) })
        .await
}
