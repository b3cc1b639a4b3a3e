//! `sexton binaries`, and the flags that choose the control plane's binaries.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use sexton_runtime::printable;
use sexton_testenv::{Builder, Cluster, StoredBinaries};

use crate::explain::print;
use crate::help;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Use this version of Kubernetes, from 1.31 on, such as 1.33 or 1.33.4 [default: 1.34]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,

    /// Never download: fail unless the binaries are on this machine
    #[arg(long)]
    offline: bool,

    /// Take the binaries from this index, in the format of envtest-releases.yaml
    #[arg(long, value_name = "URL")]
    assets_index: Option<String>,
}

impl Flags {
    pub(crate) fn apply(&self, builder: Builder) -> Builder {
        let builder = self.kubernetes_version.iter().fold(builder, Builder::kubernetes_version);
        let builder = self.assets_index.iter().fold(builder, Builder::assets_index);
        if self.offline { builder.offline() } else { builder }
    }
}

/// List, fetch and prune the etcd and Kubernetes binaries that `sexton up` runs
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show the versions in the cache and in setup-envtest's store
    #[command(after_help = help::BINARIES_LIST)]
    List,
    /// Put a version into the cache, and print its folder
    #[command(after_help = help::BINARIES_FETCH)]
    Fetch(Flags),
    /// Remove versions from the cache, but never from setup-envtest's store
    #[command(after_help = help::BINARIES_PRUNE)]
    Prune {
        /// Keep this minor or full version (repeatable)
        #[arg(long, value_name = "VERSION", default_value = "1.34")]
        keep: Vec<String>,

        /// Keep no version
        #[arg(long, conflicts_with = "keep")]
        all: bool,
    },
}

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let lines = match args.action {
        Action::List => table(&StoredBinaries::list()?),
        Action::Fetch(flags) => vec![shown(&flags.apply(Cluster::builder()).fetch_binaries().await?)],
        Action::Prune { keep, all } => {
            let keep = if all { Vec::new() } else { keep.iter().map(String::as_str).collect() };
            let pruned = StoredBinaries::prune(&keep)?;
            let removed = pruned.removed.iter().map(|entry| format!("Removed {}", shown(entry)));
            let busy = pruned.busy.iter().map(|entry| format!("Kept {}, which is being downloaded", shown(entry)));
            removed.chain(busy).collect()
        }
    };
    print(&lines.into_iter().map(|line| line + "\n").collect::<String>()).map(|()| ExitCode::SUCCESS)
}

fn table(stored: &[StoredBinaries]) -> Vec<String> {
    let width = stored.iter().map(|entry| entry.source.len()).fold("SOURCE".len(), usize::max);
    let row = |version: &str, source: &str, size: &str, folder: &str| {
        format!("{version:7}  {source:width$}  {size:>6}  {folder}")
    };
    let mut rows = vec![row("VERSION", "SOURCE", "SIZE", "FOLDER")];
    for entry in stored {
        rows.push(row(
            &entry.version,
            &entry.source,
            &format!("{} MB", entry.bytes / 1_000_000),
            &shown(&entry.folder),
        ));
    }
    rows
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
