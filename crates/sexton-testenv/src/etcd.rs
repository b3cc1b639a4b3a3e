//! etcd, reachable only through a socket in the sandbox.

use std::future::ready;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;

use crate::binaries::Version;
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::{Error, Result};

/// Relative to the sandbox, because a socket's path may be only about 100 bytes long. etcd insists on `host:port`.
pub(crate) const CLIENT_URL: &str = "unix://etcd-client:0";
const PEER_URL: &str = "unix://etcd-peer:0";
const DATA: &str = "etcd";

/// All that a cluster stored at one moment. Made by [`Cluster::snapshot`](crate::Cluster::snapshot).
///
/// Its files are in the cluster's folder, and are removed when it or the cluster is dropped.
#[derive(Debug)]
#[must_use = "the saved state is removed when this is dropped"]
pub struct Snapshot(TempDir);

/// Whether this etcd tells a watch how far it has come when asked. One that does not say its version counts as new.
pub(crate) async fn answers_progress_requests(program: &Path) -> Result<bool> {
    let is_old = |version| version < Version(3, 4, 31) || (Version(3, 5, 0)..Version(3, 5, 13)).contains(&version);
    Ok(!Version::of(program).await?.is_some_and(is_old))
}

/// The flag that kube-apiserver needs on an etcd without progress requests, unless `flags` settle the matter. With
/// WatchList, a watch that names no resourceVersion waits for such a reply, and times out.
pub(crate) fn without_watch_list(flags: &[String]) -> Option<&'static str> {
    let mention = |text| flags.iter().any(|flag| flag.contains(text));
    // The server refuses a mix of gates with and without its name.
    let is_prefixed = mention("gates=kube:") || flags.iter().any(|flag| flag.starts_with("kube:"));
    let flag = if is_prefixed { "--feature-gates=kube:WatchList=false" } else { "--feature-gates=WatchList=false" };
    (!mention("WatchList=")).then_some(flag)
}

/// etcd reads these as flags, and refuses those that repeat ours.
pub(crate) fn without_etcd_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_")) {
        command.env_remove(name);
    }
}

/// `notifies` has it report its progress unasked, which costs an idle cluster a tenth of a core.
pub(crate) async fn start(sandbox: &Sandbox, program: &Path, notifies: bool) -> Result<Server> {
    let mut command = sandbox.command(program);
    without_etcd_variables(&mut command);
    if notifies {
        // A variable, because a version that lacks the flag would refuse to start.
        command.env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "250ms");
    }
    command.args([
        &format!("--data-dir={DATA}"),
        "--unsafe-no-fsync",
        "--enable-grpc-gateway=false",
        &format!("--listen-client-urls={CLIENT_URL}"),
        &format!("--advertise-client-urls={CLIENT_URL}"),
        &format!("--listen-peer-urls={PEER_URL}"),
        &format!("--initial-advertise-peer-urls={PEER_URL}"),
        &format!("--initial-cluster=default={PEER_URL}"),
        // A lone member waits one timeout before it elects itself. Faster heartbeats cost an idle cluster CPU.
        "--heartbeat-interval=50",
        "--election-timeout=250",
    ]);
    let etcd = Server::spawn(sandbox, "etcd", command)?;
    listening(sandbox, &etcd).await.map(|()| etcd)
}

/// Copies the data as a crash would leave it, which etcd can always start from.
pub(crate) fn save(sandbox: &Sandbox, etcd: &Server) -> Result<Snapshot> {
    let (folder, data) = (sandbox.path(), sandbox.path().join(DATA));
    let saved = TempDir::with_prefix_in("snapshot-", folder).map_err(Error::io("create a folder in", folder))?;
    etcd.paused(|| copy_folder(&data, &saved.path().join(DATA)).map_err(Error::io("copy", &data)))?;
    Ok(Snapshot(saved))
}

pub(crate) async fn restore(sandbox: &Sandbox, etcd: &Server, snapshot: &Snapshot) -> Result<()> {
    let (saved, data) = (snapshot.0.path().join(DATA), sandbox.path().join(DATA));
    etcd.stop();
    // Otherwise the old socket file would be mistaken for the new one.
    let _ = fs::remove_file(socket(sandbox));
    fs::remove_dir_all(&data).and_then(|()| copy_folder(&saved, &data)).map_err(Error::io("restore", &saved))?;
    etcd.respawn()?;
    listening(sandbox, etcd).await
}

/// Connections queue from the moment the socket exists; one that is refused costs kube-apiserver a second.
async fn listening(sandbox: &Sandbox, etcd: &Server) -> Result<()> {
    let socket = socket(sandbox);
    etcd.wait_until(|| ready(if socket.exists() { Ok(()) } else { Err("it has opened no socket") })).await
}

fn socket(sandbox: &Sandbox) -> PathBuf {
    sandbox.path().join(CLIENT_URL.trim_start_matches("unix://"))
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_folder(&from, &to)?;
        } else if from.extension().is_none_or(|extension| extension != "tmp") {
            // A .tmp file is 64 MB of zeros that etcd preallocates for its next write-ahead log.
            fs::copy(from, to)?;
        }
    }
    fs::set_permissions(to, fs::metadata(from)?.permissions())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_yields_to_the_callers_and_is_spelled_like_them() {
        let table = [
            ("--v=1", Some("--feature-gates=WatchList=false")),
            ("--feature-gates=kube:Other=true", Some("--feature-gates=kube:WatchList=false")),
            ("--feature-gates=Other=true,WatchList=true", None),
        ];
        for (flag, expected) in table {
            assert_eq!(without_watch_list(&[flag.into()]), expected, "{flag}");
        }
    }
}
