//! etcd, reachable only through a socket in the sandbox.

use std::future::ready;
use std::path::Path;

use crate::Result;
use crate::sandbox::Sandbox;
use crate::server::Server;

/// Relative to the sandbox, because a socket's path may be only about 100 bytes long. etcd insists on `host:port`.
pub(crate) const CLIENT_URL: &str = "unix://etcd-client:0";
const PEER_URL: &str = "unix://etcd-peer:0";

pub(crate) async fn start(sandbox: &Sandbox, program: &Path) -> Result<Server> {
    let mut command = sandbox.command(program);
    // etcd reads these as flags, and refuses those that repeat ours.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_")) {
        command.env_remove(name);
    }
    // Without it a watch with no resourceVersion times out on 3.4. As a flag, versions that lack it would refuse it.
    command.env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "250ms");
    command.args([
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--enable-grpc-gateway=false",
        &format!("--listen-client-urls={CLIENT_URL}"),
        &format!("--advertise-client-urls={CLIENT_URL}"),
        &format!("--listen-peer-urls={PEER_URL}"),
        &format!("--initial-advertise-peer-urls={PEER_URL}"),
        &format!("--initial-cluster=default={PEER_URL}"),
        // A lone member waits one timeout before it elects itself.
        "--heartbeat-interval=10",
        "--election-timeout=100",
    ]);
    let etcd = Server::spawn(sandbox, "etcd", command)?;

    // Connections queue from the moment the socket exists; one that is refused costs kube-apiserver a second.
    let socket = sandbox.path().join(CLIENT_URL.trim_start_matches("unix://"));
    etcd.ready(|| ready(if socket.exists() { Ok(()) } else { Err("it has opened no socket".to_owned()) })).await?;
    Ok(etcd)
}
