//! Windows.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};

/// The console's events get Unix's numbers, so that exit codes are the same everywhere.
const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;

/// What kubectl assumes without `PATHEXT`.
const PROGRAM_EXTENSIONS: &str = ".com;.exe;.bat;.cmd";

pub(crate) struct StopSignals {
    ctrl_c: CtrlC,
    ctrl_break: CtrlBreak,
    close: CtrlClose,
    shutdown: CtrlShutdown,
}

impl StopSignals {
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self {
            ctrl_c: windows::ctrl_c()?,
            ctrl_break: windows::ctrl_break()?,
            close: windows::ctrl_close()?,
            shutdown: windows::ctrl_shutdown()?,
        })
    }

    pub(crate) async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.ctrl_c.recv() => SIGINT,
            _ = self.ctrl_break.recv() => SIGINT,
            _ = self.close.recv() => SIGTERM,
            _ = self.shutdown.recv() => SIGTERM,
        }
    }
}

pub(crate) fn host_name() -> String {
    env::var("COMPUTERNAME").unwrap_or_else(|_| "windows".into())
}

/// Where kubectl looks for `.kube`, in order. `home_dir` alone is only the profile, whose kubeconfig may name another
/// cluster than the one that kubectl uses.
pub(crate) fn home_folders() -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let on_drive =
        variable("HOMEDRIVE").zip(variable("HOMEPATH")).map(|(drive, path)| OsString::from_iter([drive, path]));
    variable("HOME").into_iter().chain(on_drive).map(PathBuf::from).chain(env::home_dir())
}

/// The program that `path` stands for, if there is one. `Command` would add only `.exe`, and so miss a `.cmd`.
pub(crate) fn program_at(path: PathBuf) -> Option<PathBuf> {
    // A file without an extension is a script for Unix, which some tools install beside their `.cmd`.
    if path.extension().is_some() && path.is_file() {
        return Some(path);
    }
    let listed = env::var("PATHEXT").ok().filter(|list| !list.is_empty());
    let extensions = listed.as_deref().unwrap_or(PROGRAM_EXTENSIONS).split(';').filter(|each| !each.is_empty());
    let with = |extension: &str| PathBuf::from(OsString::from_iter([path.as_os_str(), extension.as_ref()]));
    extensions.map(with).find(|file| file.is_file())
}
