//! A user's files, and an environment that leads to no others.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::Process;

/// A temporary folder that is both `HOME` and the working directory.
pub(crate) struct Home(tempfile::TempDir);

impl Home {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces the file in one step, since a running process may be reading it.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path("partial"), content).unwrap();
        std::fs::rename(self.path("partial"), self.path(name)).unwrap();
    }

    /// Inherits only `PATH`, so no real kubeconfig, cluster or proxy can be found.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.0.path()).current_dir(self.0.path());
        command
    }

    /// `sexton run`, not yet started. `flags` override the defaults.
    pub(crate) fn sexton(&self, flags: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_sexton"));
        command.args(["run", "--leader-elect=false", "--http-address=127.0.0.1:0"]).args(flags);
        command
    }

    /// Saves `kubeconfig` as `config`, and starts `sexton run` on it.
    pub(crate) fn run(&self, kubeconfig: &Value, flags: &[&str]) -> Process {
        self.write("config", kubeconfig.to_string());
        Process::spawn(self.sexton(&["--kubeconfig=config"]).args(flags))
    }
}

pub(crate) fn with_user(mut kubeconfig: Value, user: Value) -> Value {
    kubeconfig["users"][0]["user"] = user;
    kubeconfig
}

/// A user whose exec plugin is a shell script.
pub(crate) fn exec_user(script: &str) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "command": "sh",
        "args": ["-c", script],
    }})
}

/// What an exec plugin prints.
pub(crate) fn credential(status: Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}
