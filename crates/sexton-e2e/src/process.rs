//! A child process and its log.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sexton_testenv::Cluster;
use tempfile::NamedTempFile;

use crate::wait_until;

/// Killed on drop. A test that fails prints its log.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        Self { child: command.stdin(Stdio::piped()).stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All output so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let log = self.log();
        log.split_inclusive('\n').filter(|line| line.contains(text) && line.ends_with('\n')).map(Into::into).collect()
    }

    /// Waits for a whole line that holds `text`, and gives the first.
    pub async fn logged(&mut self, text: &str) -> String {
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
    pub async fn watching(mut self) -> Self {
        self.logged("watching").await;
        self
    }

    /// What each open file descriptor leads to, as `/proc` spells it.
    pub fn descriptors(&self) -> Vec<String> {
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        files.filter_map(|file| Some(std::fs::read_link(file.ok()?.path()).ok()?.display().to_string())).collect()
    }

    pub fn connections_to(&self, cluster: &Cluster) -> usize {
        let (port, open) = (format!(":{:04X}", cluster.config().cluster_url.port_u16().unwrap()), self.descriptors());
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        // The remote address, and the inode.
        rows.filter(|row| row[2].ends_with(&port) && open.contains(&format!("socket:[{}]", row[9]))).count()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the end. `None` means that a signal killed it.
    pub async fn exit_code(&mut self) -> Option<i32> {
        wait_until("the process ends", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.try_wait().unwrap()?.code()
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub async fn stop(&mut self) {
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
