//! The flags that give `sexton run` and `sexton monitor` many clusters.

use std::path::PathBuf;

use clap::ArgAction;
use sexton_controllers::Sources;
use sexton_runtime::Trust;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Many clusters")]
pub(crate) struct Args {
    /// Take the cluster of each kubeconfig in this folder, and not that of --kubeconfig
    #[arg(long, value_name = "DIR")]
    clusters_from_dir: Option<PathBuf>,

    /// Take the cluster of each Secret with these labels: NAME-kubeconfig with the key `value`, or any with the key `kubeconfig`
    #[arg(long, value_name = "SELECTOR", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    clusters_from_secrets: Option<String>,

    /// The one namespace of those Secrets [default: all]
    #[arg(long, value_name = "NAME", requires = "clusters_from_secrets")]
    secrets_namespace: Option<String>,

    /// Let those Secrets name exec plugins, auth providers and local files. Whoever can write one can then run commands here
    #[arg(long, value_name = "BOOL", value_parser = sexton_flags::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    trust_secrets: bool,
}

impl Args {
    /// `None` for the one cluster of the kubeconfig.
    pub(crate) fn sources(&self) -> Option<Sources> {
        let mut sources = Sources::default();
        sources.directory = self.clusters_from_dir.clone();
        sources.secrets = self.clusters_from_secrets.clone();
        sources.secrets_namespace = self.secrets_namespace.clone();
        sources.secrets_trust = if self.trust_secrets { Trust::Full } else { Trust::Untrusted };
        (sources.directory.is_some() || sources.secrets.is_some()).then_some(sources)
    }
}

/// The usual soft limit of 1,024 would end at 500 clusters.
#[cfg(unix)]
pub(crate) fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    /// macOS starts at 256 and has no hard limit, but may refuse a soft one above its `OPEN_MAX`.
    const MACOS_OPEN_MAX: u64 = 10_240;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise_to = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    if raise_to(maximum).is_err() && cfg!(target_os = "macos") && current.is_some_and(|soft| soft < MACOS_OPEN_MAX) {
        _ = raise_to(Some(MACOS_OPEN_MAX));
    }
}

/// Windows has no such limit on sockets.
#[cfg(windows)]
pub(crate) fn raise_descriptor_limit() {}
