//! The programs under measurement, and their resource usage from `/proc`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// The `sexton` beside this program. Under `cargo run` it is built first, so that it is never stale.
pub(crate) fn sexton() -> Result<PathBuf> {
    if let Some(cargo) = std::env::var_os("CARGO") {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let built = Command::new(cargo).args(["build", "--bin", "sexton", "--profile", profile]).status()?;
        ensure!(built.success(), "cannot build sexton");
    }
    let path = std::env::current_exe()?.with_file_name("sexton");
    ensure!(path.is_file(), "{} is missing: start the benchmark with cargo run", path.display());
    Ok(path)
}

/// A field of `/proc/PID/status`, such as `VmRSS` or `VmHWM`, in MiB.
pub(crate) fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_matches(|character: char| !character.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

fn cpu(pid: u32) -> Result<f64> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?;
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    Ok(stats.filter_map(|text| text.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e6)
}

/// A child process that is killed on drop.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn start<'a>(program: &Path, arguments: impl IntoIterator<Item = &'a OsStr>) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Self::spawn(&mut command)
    }

    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    pub(crate) fn has_exited(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    pub(crate) fn memory(&self, field: &str) -> Result<f64> {
        memory(self.0.id(), field)
    }

    /// Its CPU time, in milliseconds.
    pub(crate) fn cpu(&self) -> Result<f64> {
        cpu(self.0.id())
    }

    /// The same, with its live descendants.
    pub(crate) fn cpu_of_tree(&self) -> Result<f64> {
        let with_parent = |entry: std::fs::DirEntry| {
            let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
            Some((entry.file_name().to_str()?.parse().ok()?, parent))
        };
        let all: Vec<(u32, u32)> = std::fs::read_dir("/proc")?.flatten().filter_map(with_parent).collect();
        let (mut unread, mut total) = (vec![self.0.id()], 0.0);
        while let Some(next) = unread.pop() {
            total += cpu(next)?;
            unread.extend(all.iter().filter(|(_, parent)| *parent == next).map(|(child, _)| child));
        }
        Ok(total)
    }

    /// Returns once it has used under a twentieth of a core for a second.
    pub(crate) async fn wait_until_idle(&self) -> Result<()> {
        crate::api::wait_until("the subject is quiet", async || {
            let before = self.cpu()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(self.cpu()? - before < 50.0)
        })
        .await
    }

    /// The target of each open file descriptor.
    pub(crate) fn descriptors(&self) -> Result<Vec<String>> {
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.0.id()))?;
        Ok(files.filter_map(|file| Some(std::fs::read_link(file.ok()?.path()).ok()?.display().to_string())).collect())
    }

    pub(crate) fn sockets(&self) -> Result<usize> {
        Ok(self.descriptors()?.iter().filter(|target| target.starts_with("socket:")).count())
    }

    pub(crate) fn terminate(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::TERM)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
