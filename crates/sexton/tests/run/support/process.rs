//! A child process and its log.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_until;

/// Killed on drop. A test that fails prints its log.
pub(crate) struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        Self { child: command.stdin(Stdio::piped()).stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// All output so far.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub(crate) fn lines_with(&self, text: &str) -> Vec<String> {
        let log = self.log();
        log.split_inclusive('\n').filter(|line| line.contains(text) && line.ends_with('\n')).map(Into::into).collect()
    }

    /// Waits for a whole line that holds `text`, and gives the first.
    pub(crate) async fn logged(&mut self, text: &str) -> String {
        wait_until(&format!("{text:?} is logged"), async || {
            let ended = self.child.try_wait().unwrap();
            let found = !self.lines_with(text).is_empty();
            assert!(found || ended.is_none(), "it ended without logging {text:?}: {ended:?}");
            found
        })
        .await;
        self.lines_with(text).remove(0)
    }

    /// Waits until `sexton run` has its watches open.
    pub(crate) async fn watching(mut self) -> Self {
        self.logged("watching").await;
        self
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end. `None` means that a signal killed it.
    pub(crate) async fn exit_code(&mut self) -> Option<i32> {
        wait_until("the process ends", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.try_wait().unwrap()?.code()
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub(crate) async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("log of process {}:\n{}", self.id(), self.log());
        }
    }
}
