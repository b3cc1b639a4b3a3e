//! `sexton envtest`: binaries for controller-runtime's envtest, with which deletion works.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use sexton_testenv::Controller;
use sexton_testenv::envtest::{Role, Run, Wrapper, install};

use super::cluster_flags::ClusterFlags;
use super::signals::{StopSignals, killed_by};
use super::subreaper::Subreaper;
use super::verdict;

/// With one of these, envtest would not look in the folder.
const OVERRIDES: [&str; 4] =
    ["TEST_ASSET_ETCD", "TEST_ASSET_KUBE_APISERVER", "TEST_ASSET_KUBECTL", "USE_EXISTING_CLUSTER"];
/// Suites create `default` themselves, and would fail if it were there.
const ONLY_IF_NAMED: [Controller; 1] = [Controller::ServiceAccount];

/// Print a folder for KUBEBUILDER_ASSETS, with which each envtest Environment gets Sexton's controllers
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    binaries: crate::binaries::Flags,

    /// Exit with 3 if CMD succeeds but leaves objects in a cluster that it stops, and name them
    #[arg(long, requires = "command")]
    fail_on_leak: bool,

    #[command(flatten)]
    wrapped: Wrapped,

    /// Run this with KUBEBUILDER_ASSETS set, and exit with its code [default: print the folder]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// What the scripts in the folder pass. CMD is then the server's flags.
#[derive(Debug, clap::Args)]
struct Wrapped {
    #[arg(long, hide = true, value_parser = ["etcd", "kube-apiserver"], requires = "program", requires = "parent")]
    wrap: Option<String>,

    #[arg(long, hide = true, requires = "wrap")]
    program: Option<PathBuf>,

    #[arg(long, hide = true, requires = "wrap")]
    parent: Option<i32>,

    #[arg(long, hide = true, requires = "wrap")]
    old_etcd: bool,
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let builder = args.binaries.apply(args.cluster.builder(&ONLY_IF_NAMED)?);
    if let Wrapped { wrap: Some(name), program: Some(program), parent: Some(parent), old_etcd } = args.wrapped {
        let role = if name == "etcd" { Role::Etcd } else { Role::ApiServer };
        let wrapper = Wrapper { role, program, arguments: args.command, parent, has_old_etcd: old_etcd, builder };
        return Ok(wrapper.run().await?);
    }
    let (sexton, flags) = (std::env::current_exe().context("cannot find this program's file")?, args.cluster.words());
    if args.command.is_empty() {
        return print_folder(&install(&builder, &sexton, &flags, None).await?);
    }

    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let run = Run::new(args.fail_on_leak)?;
    let folder = tokio::select! {
        folder = install(&builder, &sexton, &flags, Some(run.folder())) => folder?,
        signal = signals.next() => return Ok(killed_by(signal.as_raw())),
    };
    let mut variables = vec![("KUBEBUILDER_ASSETS", folder.into()), run.variable()];
    variables.extend(args.fail_on_leak.then(verdict::without_go_cache));
    let mut subreaper = Subreaper::spawn(&args.command, run.folder(), variables, &OVERRIDES)?;
    let code = loop {
        tokio::select! {
            code = subreaper.wait() => break code?,
            signal = signals.next() => subreaper.forward(signal),
        }
    };
    let reports = run.reports()?;
    if args.fail_on_leak && reports.is_empty() {
        eprintln!("warning: the command started no cluster from KUBEBUILDER_ASSETS, so none was checked for leaks");
    }
    Ok(if signals.has_fired() { code } else { verdict::give(code, &reports, args.fail_on_leak) })
}

fn print_folder(folder: &Path) -> Result<ExitCode> {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "false");
    for variable in OVERRIDES.into_iter().filter(is_set) {
        eprintln!("warning: envtest prefers {variable} to this folder; unset it");
    }
    let folder = folder.to_str().context("the cache's path is not UTF-8")?;
    crate::explain::print(&format!("{folder}\n")).map(|()| ExitCode::SUCCESS)
}
