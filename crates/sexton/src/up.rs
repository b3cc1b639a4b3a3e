//! `sexton up`: a throwaway cluster, for one command or until Ctrl-C.

mod keeper;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::Signal;
use sexton_testenv::Cluster;
use tokio::signal::unix::{self, SignalKind};

use self::keeper::Keeper;

/// Start a real etcd and kube-apiserver on loopback, with Sexton's controllers
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Install the CRDs in this YAML or JSON file, or in this folder's files (repeatable)
    #[arg(long = "crd", value_name = "PATH")]
    crds: Vec<PathBuf>,

    /// Be the keeper of CMD for the `sexton up` with this process id
    #[arg(long, hide = true, value_name = "PID", requires = "command")]
    keeper_for: Option<i32>,

    /// Run this with KUBECONFIG set and kubectl on PATH, then stop and exit with its code [default: wait for Ctrl-C]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    if let Some(parent) = args.keeper_for {
        return keeper::keep(parent, &args.command).await;
    }
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let builder = args.crds.iter().fold(Cluster::builder(), |builder, path| builder.crd_path(path));
    let cluster = tokio::select! {
        cluster = builder.start() => cluster?,
        signal = signals.next() => return Ok(killed_by(signal.as_raw())),
    };
    let code = if args.command.is_empty() {
        serve(&cluster, &mut signals).await?
    } else {
        run_command(&cluster, &args.command, &mut signals).await?
    };
    cluster.stop().await?;
    Ok(code)
}

async fn serve(cluster: &Cluster, signals: &mut StopSignals) -> Result<ExitCode> {
    let server = cluster.config().cluster_url;
    let (kubeconfig, tools) = (shell_word(cluster.kubeconfig()), shell_word(tools_folder(cluster)));
    writeln!(
        io::stdout(),
        "Kubernetes is up at {server}. To use it, in another shell:\n\n  \
         export KUBECONFIG={kubeconfig}\n  \
         export PATH={tools}:\"$PATH\"\n\n\
         Ctrl-C stops it and removes its data."
    )
    .context("cannot print how to connect")?;
    tokio::select! {
        _ = signals.next() => Ok(ExitCode::SUCCESS),
        error = cluster.failure() => Err(error.into()),
    }
}

async fn run_command(cluster: &Cluster, command: &[OsString], signals: &mut StopSignals) -> Result<ExitCode> {
    let mut keeper = Keeper::spawn(command, environment(cluster)?)?;
    let mut failure = None;
    loop {
        tokio::select! {
            code = keeper.wait() => return failure.map_or(code, Err),
            signal = signals.next() => keeper.pass_on(signal),
            error = cluster.failure(), if failure.is_none() => {
                failure = Some(error.into());
                keeper.pass_on(Signal::TERM);
            }
        }
    }
}

fn environment(cluster: &Cluster) -> Result<Vec<(&'static str, OsString)>> {
    let inherited = env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or_else(|| "/usr/bin:/bin".into());
    let folders = std::iter::once(tools_folder(cluster).to_owned()).chain(env::split_paths(&inherited));
    let path = env::join_paths(folders).context("cannot put kubectl on PATH; choose another TMPDIR")?;
    // By default kubectl would leave a folder in the user's home for every port that it has seen.
    let kubectl_cache = cluster.folder().join("kubectl-cache");
    Ok(vec![("KUBECONFIG", cluster.kubeconfig().into()), ("PATH", path), ("KUBECACHEDIR", kubectl_cache.into())])
}

fn tools_folder(cluster: &Cluster) -> &Path {
    cluster.kubectl().parent().expect("kubectl is in a folder")
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|character| character.is_ascii_alphanumeric() || "/._-".contains(character)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// The code that a shell reports for a process that a signal ended.
fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 | signal as u8)
}

fn listen_for(signal: Signal) -> io::Result<unix::Signal> {
    unix::signal(SignalKind::from_raw(signal.as_raw()))
}

/// The signals that ask for an orderly stop. Any other may kill us: the cluster and the keeper clean up alone.
struct StopSignals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self { interrupt: listen_for(Signal::INT)?, terminate: listen_for(Signal::TERM)? })
    }

    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }
}
