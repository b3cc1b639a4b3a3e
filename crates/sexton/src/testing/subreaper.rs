//! The subreaper: a second copy of this program between `sexton` and its command, which ends the command and all
//! that it started when either of the two is gone.
//!
//! All three stay in one process group, so the terminal, Ctrl-Z and pipelines work as they would without us. Killing
//! a group would also miss the jobs of shells and test runners, which make their own. Instead the subreaper adopts
//! orphans, and kills its children until it has none.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getppid, kill_process, wait, waitpid};
use tokio::time::{Instant, sleep, timeout};

use super::signals::{killed_by, listen_for};

/// How long a command has to obey a signal, so that everything has stopped within 2 s.
const GRACE_PERIOD: Duration = Duration::from_millis(1500);
/// A second interrupt this soon kills the command. Later, it is just another Ctrl-C in an interactive program.
const DOUBLE_INTERRUPT_WINDOW: Duration = Duration::from_secs(2);
/// How often the subreaper looks at its parent and at the deadline.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How its parent reports a SIGINT. Whether the subreaper got one too shows if it went to the whole group.
const PARENT_INTERRUPTED: Signal = Signal::USR1;

/// The subreaper, as its parent sees it.
pub(super) struct Subreaper(tokio::process::Child);

impl Subreaper {
    /// The command's temporary files go into `folder`, and so are removed with it.
    pub(super) fn spawn(
        command: &[OsString],
        folder: &Path,
        set: Vec<(&str, OsString)>,
        unset: &[&str],
    ) -> Result<Self> {
        let temporary = folder.join("tmp");
        std::fs::create_dir(&temporary).context("cannot create the command's temporary folder")?;
        let mut subreaper = tokio::process::Command::new(own_program().context("cannot find this program's file")?);
        subreaper
            .arg0("sexton")
            .arg("up")
            .arg(format!("--subreaper-for={}", std::process::id()))
            .arg("--")
            .args(command);
        for variable in unset {
            subreaper.env_remove(variable);
        }
        subreaper.env("TMPDIR", temporary).envs(set).spawn().map(Self).context("cannot start the command's subreaper")
    }

    /// The command's exit code. Cancel safe.
    pub(super) async fn wait(&mut self) -> Result<ExitCode> {
        let status = self.0.wait().await.context("cannot wait for the command")?;
        Ok(exit_code(status.code(), status.signal()))
    }

    pub(super) fn forward(&self, signal: Signal) {
        if let Some(subreaper) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(subreaper, if signal == Signal::INT { PARENT_INTERRUPTED } else { signal });
        }
    }
}

/// On Linux the link survives a rebuild, and gives the subreaper another name, which `killall sexton` spares.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The subreaper's main function.
pub(super) async fn run(parent: i32, command: &[OsString]) -> Result<ExitCode> {
    let [program, arguments @ ..] = command else { bail!("there is no command to run") };
    let mut child_ended = listen_for(Signal::CHILD)?;
    let mut terminated = listen_for(Signal::TERM)?;
    let mut interrupted = listen_for(Signal::INT)?;
    let mut parent_interrupted = listen_for(PARENT_INTERRUPTED)?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).context("cannot adopt orphans")?;

    let mut processes = match Command::new(program).args(arguments).spawn() {
        Ok(child) => ProcessTree { command: Pid::from_child(&child), status: None },
        Err(error) => {
            eprintln!("error: cannot run {program:?}: {error}");
            // The codes that shells use.
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    // The subreaper must outlive these. It catches them only now, so that the command inherits what `nohup` ignores.
    let _survived = (listen_for(Signal::HUP)?, listen_for(Signal::QUIT)?);

    let mut deadline: Option<Instant> = None;
    let mut last_interrupt: Option<Instant> = None;
    while Pid::as_raw(getppid()) == parent && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        if let Some(status) = processes.reap() {
            if deadline.is_none() && last_interrupt.is_none() {
                // A test that died has left its clusters running, and they are about to say what they know.
                tokio::select! {
                    () = sexton_testenv::envtest::wait_for_reports(None) => {}
                    _ = terminated.recv() => {}
                    _ = parent_interrupted.recv() => {}
                }
            }
            return Ok(exit_code(status.exit_status(), status.terminating_signal()));
        }
        let signal = tokio::select! {
            _ = child_ended.recv() => continue,
            () = sleep(POLL_INTERVAL) => continue,
            _ = terminated.recv() => Signal::TERM,
            _ = parent_interrupted.recv() => Signal::INT,
        };
        if signal == Signal::INT {
            if last_interrupt.replace(Instant::now()).is_some_and(|last| last.elapsed() < DOUBLE_INTERRUPT_WINDOW) {
                break;
            }
            // Ctrl-C has reached the command already, and what it means is the command's to decide.
            if timeout(POLL_INTERVAL, interrupted.recv()).await.is_ok() {
                continue;
            }
        }
        if deadline.is_none() {
            let _ = kill_process(processes.command, signal);
            deadline = Some(Instant::now() + GRACE_PERIOD);
        }
    }
    Ok(killed_by(Signal::KILL.as_raw()))
}

fn exit_code(code: Option<i32>, signal: Option<i32>) -> ExitCode {
    code.map(|code| ExitCode::from(code as u8)).or(signal.map(killed_by)).unwrap_or(ExitCode::FAILURE)
}

/// The command and its descendants. A drop kills them.
struct ProcessTree {
    command: Pid,
    status: Option<WaitStatus>,
}

impl ProcessTree {
    /// Reaps the children that have ended, and returns the command's status once it is among them.
    fn reap(&mut self) -> Option<WaitStatus> {
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            if child == self.command {
                self.status = Some(status);
            }
        }
        self.status
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        // Only children are signalled: until they are reaped, their ids cannot pass to strangers.
        if self.status.is_none() {
            kill_all(vec![self.command]);
        }
        while kill_all(children()) > 0 {}
    }
}

/// Kills and reaps those of `children` that may be killed, and counts them.
fn kill_all(mut children: Vec<Pid>) -> usize {
    children.retain(|&child| kill_process(child, Signal::KILL).is_ok());
    for &child in &children {
        let _ = waitpid(Some(child), WaitOptions::empty());
    }
    children.len()
}

/// Empty where there is no `/proc`.
fn children() -> Vec<Pid> {
    let own_id = std::process::id().to_string();
    let as_child = |entry: std::fs::DirEntry| {
        let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which is in parentheses and may hold anything.
        let is_ours = String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)? == own_id;
        is_ours.then_some(process)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(as_child).collect()
}
