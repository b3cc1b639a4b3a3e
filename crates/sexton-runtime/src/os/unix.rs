//! Linux and macOS.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub(crate) async fn next(&mut self) -> u8 {
        let kind = tokio::select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        };
        u8::try_from(kind.as_raw_value()).unwrap_or_default()
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Where kubectl looks for `.kube`, in order.
pub(crate) fn home_folders() -> impl Iterator<Item = PathBuf> {
    std::env::home_dir().into_iter()
}

/// The program that `path` stands for, if there is one.
pub(crate) fn program_at(path: PathBuf) -> Option<PathBuf> {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0).then_some(path)
}
