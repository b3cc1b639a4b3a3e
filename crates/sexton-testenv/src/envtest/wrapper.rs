//! The process that stands between envtest and one of its servers.

use std::ffi::OsString;
use std::future::pending;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Pid, getppid};
use sexton_controllers::Journal;
use sexton_runtime::{Call, Client, Connection, Signals, Tasks};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::flags::Flags;
use super::reports::{self, Reporter, wait_for_reports};
use crate::controllers::{ControllerThread, Plan};
use crate::credentials::{Kubeconfig, generate_token};
use crate::diagnosis::Scope;
use crate::sandbox::{Sandbox, remove_folder};
use crate::server::{EXIT_POLL_INTERVAL, PROBE_INTERVAL, Server};
use crate::{Builder, Controller, Diagnosis, Error, Leftover, Result};
use crate::{api_server, binaries, environment, etcd, leaks, workloads};

/// Not shorter, because these wake-ups are most of what a wrapper costs an idle cluster.
const PARENT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Which server is wrapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// etcd.
    Etcd,
    /// kube-apiserver.
    ApiServer,
}

/// One start of a server by envtest.
#[derive(Debug)]
pub struct Wrapper {
    /// Which server it is.
    pub role: Role,
    /// The real one.
    pub program: PathBuf,
    /// envtest's flags for it.
    pub arguments: Vec<OsString>,
    /// The id of the test's process.
    pub parent: i32,
    /// Whether etcd lacks progress requests.
    pub has_old_etcd: bool,
    /// What runs beside kube-apiserver.
    pub builder: Builder,
}

/// Why a wrapper ends, if nothing has failed.
#[derive(PartialEq)]
enum Stop {
    Asked,
    Orphaned,
}

impl Wrapper {
    /// Runs the server until envtest stops it or the test dies. A server that ends by itself gives its exit code.
    pub async fn run(self) -> Result<ExitCode> {
        let flags = Flags(self.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect());
        if flags.only_ask() {
            return Err(Error::io("run", &self.program)(Command::new(&self.program).args(&self.arguments).exec()));
        }
        let mut signals = Signals::listen().map_err(Error::io("listen for the signals of", &self.program))?;
        let temporary = flags.temporary_folders();
        let sandbox = Sandbox::guarding(&temporary)?;
        let mut command = sandbox.command(&self.program);
        command.current_dir(".").args(&self.arguments);
        let outcome = match self.role {
            Role::Etcd => self.run_etcd(command, &mut signals).await,
            Role::ApiServer => self.run_api_server(command, &flags, &sandbox, &mut signals).await,
        };
        if self.is_orphaned() {
            temporary.iter().try_for_each(|folder| remove_folder(folder).map_err(Error::io("remove", folder)))?;
        }
        match outcome {
            // It has said why itself.
            Err(Error::Exited { status, log, .. }) if log.is_empty() => {
                Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        }
    }

    /// `PR_SET_PDEATHSIG` would follow one of Go's threads, which may end long before the test does.
    fn is_orphaned(&self) -> bool {
        Pid::as_raw(getppid()) != self.parent
    }

    async fn wait_for_stop(&self, server: &Server, signals: &mut Signals) -> Result<Stop> {
        let mut child_ended = signal(SignalKind::child()).map_err(Error::io("wait for", &self.program))?;
        while !self.is_orphaned() {
            server.check_running()?;
            tokio::select! {
                _ = signals.next() => return Ok(Stop::Asked),
                _ = child_ended.recv() => {}
                () = sleep(PARENT_POLL_INTERVAL) => {}
            }
        }
        Ok(Stop::Orphaned)
    }

    async fn run_etcd(&self, command: Command, signals: &mut Signals) -> Result<()> {
        let server = Server::attached("etcd", command)?;
        if self.wait_for_stop(&server, signals).await? == Stop::Orphaned {
            wait_for_reports(Some(self.parent)).await;
        }
        Ok(())
    }

    async fn run_api_server(
        &self,
        mut command: Command,
        flags: &Flags,
        sandbox: &Sandbox,
        signals: &mut Signals,
    ) -> Result<()> {
        let kubeconfig = grant_access(&mut command, flags, sandbox)?;
        command.args(etcd::without_watch_list(&flags.0).filter(|_| self.has_old_etcd));
        api_server::tune(&mut command);
        // Go runs each package's tests in its folder.
        let package = std::env::current_dir().unwrap_or_default();
        let reporter = Reporter::open(self.parent, format!("{} ({})", package.display(), flags.address()))?;
        let server = Server::attached("kube-apiserver", command)?;

        let (journal, controllers) = (Journal::default(), OnceLock::new());
        let connection = Connection::infer(Some(kubeconfig.clone()), None);
        let healthy = tokio::select! {
            stop = self.wait_for_stop(&server, signals) => Err(stop),
            healthy = wait_until_healthy(&connection, flags) => Ok(healthy),
        };
        match healthy {
            // envtest tries a start again, on the same port. A cluster that never began holds nothing.
            Err(stop) => {
                return reporter
                    .iter()
                    .try_for_each(|each| each.write(String::new(), Ok(Vec::new())))
                    .and(stop.map(drop));
            }
            // The suite may be able to use a server that we cannot.
            Ok(Err(error)) => {
                tracing::warn!("{error}");
                reporter.iter().try_for_each(|each| each.write(format!("{error}\n"), Err(error.to_string())))?;
                return self.wait_for_stop(&server, signals).await.map(drop);
            }
            Ok(Ok(())) => {}
        }
        let diagnose = async || {
            let scope = if self.is_settled(controllers.get()).await { Scope::SettledCluster } else { Scope::Cluster };
            Diagnosis::of(connection.clone(), &journal, scope).await.to_string()
        };
        let report_at_stop = async {
            self.wait_for_stop(&server, signals).await?;
            if let Some(reporter) = &reporter {
                let leftovers =
                    if reporter.wants_leftovers() { leftovers(connection.clone()).await } else { Ok(Vec::new()) };
                reporter.write(diagnose().await, leftovers)?;
            } else if environment::attaches_output() {
                let _ = std::io::stderr().write_all(diagnose().await.as_bytes());
            }
            Ok(())
        };
        // The controllers go on during the report, to end the deletions that the test has begun.
        let outcome = tokio::select! {
            outcome = report_at_stop => outcome,
            failure = self.run_controllers(flags, sandbox, &kubeconfig, &journal, &controllers) => failure,
        };
        if let (Some(reporter), Err(error)) = (&reporter, &outcome) {
            reporter.write(format!("{error}\n"), Err("it had failed".into()))?;
        }
        // Before the server, or they would log its loss.
        drop(controllers);
        outcome
    }

    /// Whether it is certain that nothing is being deleted. Only the garbage collector watches every kind.
    async fn is_settled(&self, controllers: Option<&ControllerThread>) -> bool {
        let Some(controllers) = controllers.filter(|_| self.builder.controllers.runs(Controller::GarbageCollector))
        else {
            return false;
        };
        controllers.report().await.is_some_and(|report| report.oldest_deletion.is_none())
    }

    /// Returns only if something fails.
    async fn run_controllers(
        &self,
        flags: &Flags,
        sandbox: &Sandbox,
        kubeconfig: &Path,
        journal: &Journal,
        running: &OnceLock<ControllerThread>,
    ) -> Result<()> {
        let (connection, certificate) = (Connection::infer(Some(kubeconfig.into()), None), flags.certificate());
        let manager = self.builder.workloads.then(|| {
            let manager = workloads::Manager {
                program: &binaries::controller_manager_beside(&self.program)?,
                kubeconfig,
                authority: &certificate,
                token_key: flags.path("service-account-signing-key-file"),
                feature_gates: &Vec::from_iter(
                    flags.values("feature-gates").map(|gates| format!("--feature-gates={gates}")),
                ),
                builder: &self.builder,
            };
            manager.spawn(sandbox)
        });
        let manager = manager.transpose()?;
        let controllers = async {
            let Some(plan) = Plan::of(&self.builder, journal) else { return pending().await };
            let started = ControllerThread::start(connection, plan).await?;
            Err(running.get_or_init(|| started).failure().await)
        };
        let Some(manager) = manager else { return controllers.await };
        tokio::select! {
            failure = controllers => failure,
            failure = manager.exited() => Err(failure),
        }
    }
}

/// Makes us an administrator by a token, beside the suite's own tokens, and returns the kubeconfig.
fn grant_access(command: &mut Command, flags: &Flags, sandbox: &Sandbox) -> Result<PathBuf> {
    let read = |path: PathBuf| std::fs::read_to_string(&path).map_err(Error::io("read", path));
    let (theirs, token) = (flags.path("token-auth-file").map(read).transpose()?.unwrap_or_default(), generate_token()?);
    let tokens =
        sandbox.write("tokens.csv", &format!("{theirs}\n{token},sexton-controllers,sexton,system:masters\n"))?;
    command.arg("--token-auth-file").arg(tokens);
    sandbox.write("kubeconfig", &Kubeconfig::with_token(flags.address(), &flags.certificate(), &token).text())
}

/// What envtest waits for too. Until then the server needs all the CPU that it can get.
async fn wait_until_healthy(connection: &Connection, flags: &Flags) -> Result<()> {
    // The server writes one if the suite gave none.
    while !std::fs::metadata(flags.certificate()).is_ok_and(|file| file.len() > 0) {
        sleep(PROBE_INTERVAL).await;
    }
    let tasks = Tasks::new();
    let client = Client::new(connection.clone(), &tasks).await.map_err(Error::credentials)?;
    let mut reason = "no reply".to_owned();
    let probing = async {
        while let Err(error) = client.send(Call::new("GET", "/healthz")).await {
            reason = error.to_string();
            sleep(EXIT_POLL_INTERVAL).await;
        }
    };
    let outcome = timeout(environment::START_TIMEOUT, probing).await;
    outcome.map_err(|_| Error::Controllers { reason: format!("they cannot use the API server: {reason}") })
}

async fn leftovers(connection: Connection) -> Result<Vec<String>, String> {
    let found = timeout(reports::LEFTOVERS_TIMEOUT, leaks::of_cluster(connection)).await;
    let found = found.map_err(|_| "its API server did not answer in time")?.map_err(|error| error.to_string())?;
    Ok(found.iter().map(Leftover::with_namespace).collect())
}
