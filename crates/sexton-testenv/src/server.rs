//! One server process and its log.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::time::{sleep, timeout};

use crate::sandbox::Sandbox;
use crate::{Error, Result, environment};

/// Short compared with a start, and long enough that probes do not slow it.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// Exits are polled for, because a server outlives the runtime that started it.
pub(crate) const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Enough for the cause of a failed start, and little enough for one screen.
const LOG_TAIL_LINES: usize = 15;
const LOG_TAIL_BYTES: u64 = 8 * 1024;

/// A server process that is killed on drop. Its data is discarded anyway, and a graceful stop would wait for open
/// watches.
#[derive(Debug)]
pub(crate) struct Server {
    name: String,
    /// `None` if it writes to our own streams.
    log: Option<PathBuf>,
    log_is_kept: bool,
    process: Mutex<Process>,
}

#[derive(Debug)]
struct Process {
    command: Command,
    /// `None` while it is stopped on purpose.
    child: Option<Child>,
}

impl Process {
    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Server {
    pub(crate) fn spawn(sandbox: &Sandbox, name: &str, mut command: Command) -> Result<Self> {
        let log = sandbox.logs().join(format!("{name}.log"));
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&log)
            .map_err(Error::io("create", &log))?;
        let open_log = || File::options().append(true).open(&log).map_err(Error::io("open", &log));
        command.stdin(Stdio::null()).stdout(open_log()?).stderr(open_log()?);
        if environment::attaches_output() {
            command.stdout(io::stderr()).stderr(io::stderr());
        }
        let process = Mutex::new(Process { command, child: None });
        let server =
            Self { name: name.to_owned(), log: Some(log), log_is_kept: sandbox.logs() != sandbox.path(), process };
        server.respawn().map(|()| server)
    }

    /// A server that has our standard streams.
    pub(crate) fn attached(name: &str, command: Command) -> Result<Self> {
        let process = Mutex::new(Process { command, child: None });
        let server = Self { name: name.to_owned(), log: None, log_is_kept: false, process };
        server.respawn().map(|()| server)
    }

    /// Kills the process. This does not count as a failure.
    pub(crate) fn stop(&self) {
        self.process().kill();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.process().child.is_none()
    }

    /// Runs the same command again, appending to the same log.
    pub(crate) fn respawn(&self) -> Result<()> {
        let process = &mut *self.process();
        process.kill();
        process.child = Some(process.command.spawn().map_err(Error::io("run", process.command.get_program()))?);
        Ok(())
    }

    /// Runs `step` while the process is suspended with SIGSTOP.
    pub(crate) fn paused<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let failed = |error: rustix::io::Errno| Error::io("pause", &self.name)(error.into());
        let mut process = self.process();
        // A reaped process's id can be reused. Holding the lock keeps the process from being reaped.
        let running = process.child.as_mut().and_then(|child| matches!(child.try_wait(), Ok(None)).then_some(child));
        let Some(id) = running.map(|child| Pid::from_child(child)) else { return step() };
        kill_process(id, Signal::STOP).map_err(failed)?;
        let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let outcome = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(id), until)).map_err(failed).and_then(|_| step());
        kill_process(id, Signal::CONT).map_err(failed).and(outcome)
    }

    /// Waits until `probe` succeeds, the server exits or time runs out.
    pub(crate) async fn wait_until<F, E>(&self, probe: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<(), E>>,
        E: fmt::Display,
    {
        let (limit, mut reason) = (environment::start_timeout()?, "no reply".to_owned());
        let probing = async {
            while let Err(failure) = probe().await.map_err(|error| error.to_string()) {
                reason = failure;
                sleep(PROBE_INTERVAL).await;
            }
        };
        let outcome = tokio::select! {
            outcome = timeout(limit, probing) => outcome,
            error = self.exited() => return Err(error),
        };
        outcome.map_err(|_| Error::NotReady { server: self.name.clone(), waited: limit, reason, log: self.log_tail() })
    }

    pub(crate) async fn exited(&self) -> Error {
        loop {
            match self.check_running() {
                Ok(()) => sleep(EXIT_POLL_INTERVAL).await,
                Err(error) => return error,
            }
        }
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        let status = self.process().child.as_mut().map_or(Ok(None), Child::try_wait);
        match status.map_err(Error::io("wait for", &self.name))? {
            Some(status) => Err(Error::Exited { server: self.name.clone(), status, log: self.log_tail() }),
            None => Ok(()),
        }
    }

    fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log_tail(&self) -> String {
        let read = |log| tail(log).unwrap_or_else(|error| format!("(unreadable: {error})"));
        self.log.as_deref().map(read).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        // Otherwise servers that are made in a loop would fill the cluster's folder.
        if let Some(log) = self.log.as_ref().filter(|_| !self.log_is_kept) {
            let _ = std::fs::remove_file(log);
        }
    }
}

fn tail(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).replace('\t', " ");
    let lines: Vec<_> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"))
}
