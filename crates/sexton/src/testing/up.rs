//! `sexton up`: a throwaway cluster, for one command or until Ctrl-C.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::Signal;
use sexton_testenv::envtest::Report;
use sexton_testenv::{Cluster, Fleet, Leftover};

use super::signals::{StopSignals, killed_by};
use super::subreaper::{self, Subreaper};
use super::{contexts, options, verdict};

/// Start a real etcd and kube-apiserver on loopback, with Sexton's controllers
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: options::Options,

    #[command(flatten)]
    binaries: crate::binaries::Flags,

    /// Exit with 3 if CMD succeeds but leaves objects behind, and name them
    #[arg(long, requires = "command")]
    fail_on_leak: bool,

    /// Be the subreaper of CMD for the `sexton up` with this process id
    #[arg(long, hide = true, value_name = "PID", alias = "keeper-for", requires = "command")]
    subreaper_for: Option<i32>,

    /// Run this with KUBECONFIG set and kubectl on PATH, then stop and exit with its code [default: wait for Ctrl-C]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    if let Some(parent) = args.subreaper_for {
        return subreaper::run(parent, &args.command).await;
    }
    contexts::check_names(&args.options)?;
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let start = async {
        let builders = args.options.builders()?.into_iter().map(|builder| args.binaries.apply(builder));
        let fleet = Fleet::start(builders).await?;
        contexts::add(&fleet, &args.options).await.map(|()| fleet)
    };
    let fleet = tokio::select! {
        fleet = start => fleet?,
        signal = signals.next() => return Ok(killed_by(signal.as_raw())),
    };
    let code = if args.command.is_empty() {
        serve(&fleet, &mut signals).await?
    } else {
        let code = run_command(&fleet, &args, &mut signals).await?;
        tokio::select! {
            reports = inspect(&fleet, &args, code), if !signals.has_fired() => verdict::give(code, &reports, args.fail_on_leak),
            _ = signals.next(), if !signals.has_fired() => code,
            else => code,
        }
    };
    fleet.stop().await?;
    Ok(code)
}

/// Asks each cluster only what the verdict will need.
async fn inspect(fleet: &Fleet, args: &Args, code: ExitCode) -> Vec<Report> {
    let titles = std::iter::once("sexton").chain(args.options.leaves.iter().map(String::as_str));
    let reports = fleet.iter().zip(titles).map(async |(cluster, title)| {
        let leftovers =
            if args.fail_on_leak && code == ExitCode::SUCCESS { cluster.leftovers().await } else { Ok(Vec::new()) };
        let leftovers = leftovers.map(|found| Vec::from_iter(found.iter().map(Leftover::with_namespace)));
        let has_failed = code != ExitCode::SUCCESS || !leftovers.as_ref().is_ok_and(Vec::is_empty);
        let diagnosis = if has_failed { cluster.diagnose().await.to_string() } else { String::new() };
        Report { title: title.into(), diagnosis, leftovers: leftovers.map_err(|error| error.to_string()) }
    });
    futures::future::join_all(reports).await
}

/// Resolves only if a part of any cluster dies.
async fn failure(fleet: &Fleet) -> sexton_testenv::Error {
    futures::future::select_all(fleet.iter().map(|cluster| Box::pin(cluster.failure()))).await.0
}

async fn serve(fleet: &Fleet, signals: &mut StopSignals) -> Result<ExitCode> {
    let cluster = &fleet[0];
    let (webhooks, certificates) = (cluster.webhooks().address(), shell_word(cluster.webhooks().folder()));
    let server = cluster.config().cluster_url;
    let (kubeconfig, tools) = (shell_word(cluster.kubeconfig()), shell_word(tools_folder(cluster)));
    writeln!(
        io::stdout(),
        "Kubernetes is up at {server}. To use it, in another shell:\n\n  \
         export KUBECONFIG={kubeconfig}\n  \
         export PATH={tools}:\"$PATH\"\n\n\
         It expects webhooks at {webhooks}, with the certificate in {certificates}.\n\
         Ctrl-C stops it and removes its data."
    )
    .context("cannot print how to connect")?;
    tokio::select! {
        _ = signals.next() => Ok(ExitCode::SUCCESS),
        error = failure(fleet) => Err(error.into()),
    }
}

async fn run_command(fleet: &Fleet, args: &Args, signals: &mut StopSignals) -> Result<ExitCode> {
    let mut variables = environment(&fleet[0])?;
    variables.extend(args.fail_on_leak.then(verdict::without_go_cache));
    let mut subreaper = Subreaper::spawn(&args.command, fleet[0].folder(), variables, &[])?;
    let mut died = None;
    loop {
        tokio::select! {
            code = subreaper.wait() => return died.map_or(code, Err),
            signal = signals.next() => subreaper.forward(signal),
            error = failure(fleet), if died.is_none() => {
                died = Some(error.into());
                subreaper.forward(Signal::TERM);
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
    Ok(vec![
        ("KUBECONFIG", cluster.kubeconfig().into()),
        ("PATH", path),
        ("KUBECACHEDIR", kubectl_cache.into()),
        // For envtest and for sexton-testenv, so that neither starts a cluster of its own.
        ("USE_EXISTING_CLUSTER", "true".into()),
        ("SEXTON_KUBECONFIG", cluster.kubeconfig().into()),
        ("SEXTON_WEBHOOK_PORT", cluster.webhooks().address().port().to_string().into()),
        ("SEXTON_WEBHOOK_CERT_DIR", cluster.webhooks().folder().into()),
    ])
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
