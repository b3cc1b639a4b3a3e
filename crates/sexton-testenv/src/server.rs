//! One server process and its log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::sandbox::Sandbox;
use crate::{Error, Result};

/// A start takes about 2 s alone, but dozens may share two cores.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Short beside a start, and long enough that probes do not slow it.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// Exits are polled for, because a server outlives the runtime that started it.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Enough for the cause of a failed start, and little enough for one screen.
const LOG_TAIL_LINES: usize = 15;
const LOG_TAIL_BYTES: u64 = 8 * 1024;

/// A drop kills it: its data is thrown away anyway, and a graceful stop waits for clients' watches.
#[derive(Debug)]
pub(crate) struct Server {
    name: String,
    log: PathBuf,
    process: Mutex<Child>,
}

impl Server {
    pub(crate) fn spawn(sandbox: &Sandbox, name: &str, mut command: Command) -> Result<Self> {
        let log = sandbox.write(&format!("{name}.log"), "")?;
        let open_log = || File::options().append(true).open(&log).map_err(Error::io("open", &log));
        command.stdin(Stdio::null()).stdout(open_log()?).stderr(open_log()?);
        let process = command.spawn().map_err(Error::io("run", command.get_program()))?;
        Ok(Self { name: name.to_owned(), log, process: Mutex::new(process) })
    }

    /// Waits until `probe` succeeds, the server exits or time runs out.
    pub(crate) async fn ready<F: Future<Output = Result<(), String>>>(&self, probe: impl Fn() -> F) -> Result<()> {
        let mut reason = "no reply".to_owned();
        let probing = async {
            while let Err(finding) = probe().await {
                reason = finding;
                sleep(PROBE_INTERVAL).await;
            }
        };
        let outcome = tokio::select! {
            outcome = timeout(START_TIMEOUT, probing) => outcome,
            error = self.exited() => return Err(error),
        };
        outcome.map_err(|_| Error::NotReady {
            server: self.name.clone(),
            waited: START_TIMEOUT,
            reason,
            log: self.log_tail(),
        })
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
        let status = self.process.lock().unwrap_or_else(PoisonError::into_inner).try_wait();
        match status.map_err(Error::io("wait for", &self.name))? {
            Some(status) => Err(Error::Exited { server: self.name.clone(), status, log: self.log_tail() }),
            None => Ok(()),
        }
    }

    fn log_tail(&self) -> String {
        tail(&self.log).unwrap_or_else(|error| format!("(unreadable: {error})"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let process = self.process.get_mut().unwrap_or_else(PoisonError::into_inner);
        let _ = process.kill();
        let _ = process.wait();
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
