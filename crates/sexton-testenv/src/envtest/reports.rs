//! How wrappers tell the `sexton envtest` that runs their command what their clusters knew.
//!
//! Each wrapper of kube-apiserver writes `PID.json` into one folder. Until it has, it holds a shared lock on
//! `PARENT.lock`, for which those wait who would otherwise end its etcd or kill it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::sandbox::Sandbox;
use crate::server::PROBE_INTERVAL;
use crate::{Error, Result, diagnosis, leaks};

const FOLDER_VARIABLE: &str = "SEXTON_ENVTEST_REPORTS";
/// A file in the folder, which asks for each cluster's leftovers.
const WANTS_LEFTOVERS: &str = "leftovers";
pub(super) const LEFTOVERS_TIMEOUT: Duration = leaks::SETTLE_TIMEOUT.saturating_add(Duration::from_secs(3));
/// The longest that a report takes. envtest gives a server 20 s to stop.
const TIMEOUT: Duration = LEFTOVERS_TIMEOUT.saturating_add(diagnosis::TIMEOUT);

/// What one cluster knew when it stopped.
#[derive(Debug, Deserialize, Serialize)]
pub struct Report {
    /// Which cluster it was.
    pub title: String,
    /// The text of its [`Diagnosis`](crate::Diagnosis).
    pub diagnosis: String,
    /// What it still held, if that was asked for, or why that is not known.
    pub leftovers: Result<Vec<String>, String>,
}

/// The temporary files of one command. They are removed with this, or with its process.
#[derive(Debug)]
pub struct Run {
    sandbox: Sandbox,
    reports: PathBuf,
}

impl Run {
    /// Creates the folders.
    pub fn new(wants_leftovers: bool) -> Result<Self> {
        let sandbox = Sandbox::create()?;
        let reports = sandbox.subfolder("reports")?;
        if wants_leftovers {
            sandbox.write(&format!("reports/{WANTS_LEFTOVERS}"), "")?;
        }
        Ok(Self { sandbox, reports })
    }

    /// The folder that holds all.
    pub fn folder(&self) -> &Path {
        self.sandbox.path()
    }

    /// The variable that the command needs for its wrappers to report.
    pub fn variable(&self) -> (&'static str, OsString) {
        (FOLDER_VARIABLE, self.reports.clone().into())
    }

    /// One for each cluster that was started.
    pub fn reports(&self) -> Result<Vec<Report>> {
        let read = |path: PathBuf| {
            let report = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Report>(&bytes)?));
            report.map_err(Error::io("read", path))
        };
        let mut reports = files(&self.reports, "json").map(read).collect::<Result<Vec<_>>>()?;
        reports.sort_by(|a, b| a.title.cmp(&b.title));
        Ok(reports)
    }
}

fn files(folder: &Path, extension: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| path.extension().is_some_and(|each| each == extension))
}

fn folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from).filter(|folder| folder.is_dir())
}

/// A wrapper's duty to report.
pub(super) struct Reporter {
    folder: PathBuf,
    title: String,
    _lock: File,
}

impl Reporter {
    /// `None` if no `sexton envtest` is listening.
    pub(super) fn open(parent: i32, title: String) -> Result<Option<Self>> {
        let Some(folder) = folder() else { return Ok(None) };
        let path = folder.join(format!("{parent}.lock"));
        let lock = File::create(&path).and_then(|file| file.lock_shared().map(|()| file));
        let reporter = Self { _lock: lock.map_err(Error::io("lock", path))?, folder, title };
        reporter.write(String::new(), Err("it was killed before it could be asked".into()))?;
        Ok(Some(reporter))
    }

    pub(super) fn wants_leftovers(&self) -> bool {
        self.folder.join(WANTS_LEFTOVERS).exists()
    }

    pub(super) fn write(&self, diagnosis: String, leftovers: Result<Vec<String>, String>) -> Result<()> {
        let report = Report { title: self.title.clone(), diagnosis, leftovers };
        let path = self.folder.join(format!("{}.json", std::process::id()));
        let staging = path.with_extension("partial");
        let written = serde_json::to_vec(&report).map_err(Into::into).and_then(|json| fs::write(&staging, json));
        written.and_then(|()| fs::rename(staging, &path)).map_err(Error::io("write", path))
    }
}

/// Waits for the reports of the clusters whose test has died, or only for those of the test `parent`.
pub async fn wait_for_reports(parent: Option<i32>) {
    let (Some(folder), started) = (folder(), Instant::now()) else { return };
    let is_awaited = |lock: &PathBuf| {
        let test = lock.file_stem().and_then(|stem| stem.to_str()?.parse::<i32>().ok());
        let is_dead = || test.and_then(Pid::from_raw).is_some_and(|test| test_kill_process(test).is_err());
        let is_held = || File::open(lock).is_ok_and(|file| file.try_lock().is_err());
        (if parent.is_some() { test == parent } else { is_dead() }) && is_held()
    };
    while files(&folder, "lock").any(|lock| is_awaited(&lock)) && started.elapsed() < TIMEOUT {
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}
