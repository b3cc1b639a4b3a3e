//! The real kube-controller-manager, for the controllers that Sexton does not replace.

use std::path::Path;

use sexton_core::internal::CONTROLLERS;

use crate::Result;
use crate::api::Api;
use crate::credentials::Kubeconfig;
use crate::sandbox::Sandbox;
use crate::server::Server;

const FLAGS: &[&str] = &[
    "--kubeconfig=kube-controller-manager.kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--root-ca-file=ca.crt",
    "--service-account-private-key-file=service-account.key",
    "--kube-api-qps=1000",
    "--kube-api-burst=1000",
    // By default it makes a folder under /usr.
    "--flex-volume-plugin-dir=flex-volumes",
];

pub(crate) fn spawn(
    sandbox: &Sandbox,
    program: &Path,
    kubeconfig: &Kubeconfig,
    feature_gates: &[String],
) -> Result<Server> {
    sandbox.write("kube-controller-manager.kubeconfig", &kubeconfig.text())?;
    let mut command = sandbox.command(program);
    // The names of its controllers all end like this, and it refuses a name that it does not know.
    let replaced = CONTROLLERS.iter().filter(|each| each.name.ends_with("-controller"));
    let left_out: String = replaced.map(|each| format!(",-{}", each.name)).collect();
    command.arg(format!("--controllers=*{left_out}")).args(FLAGS).args(feature_gates);
    Server::spawn(sandbox, "kube-controller-manager", command)
}

/// kube-controller-manager serves no port here, so this waits for the first object that it creates.
pub(crate) async fn ready(server: &Server, api: &Api) -> Result<()> {
    server
        .wait_until(|| async { api.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await.map(drop) })
        .await
}
