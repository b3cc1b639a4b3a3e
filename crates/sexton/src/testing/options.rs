//! The flags of `sexton up` that describe its clusters.

use std::path::PathBuf;

use anyhow::Result;
use sexton_testenv::Builder;

use super::cluster_flags::ClusterFlags;

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// Install the CRDs in this YAML or JSON file, or in this folder's files (repeatable)
    #[arg(long = "crd", value_name = "PATH")]
    crds: Vec<PathBuf>,

    /// Install the webhook configurations in this file or folder, pointed at loopback (repeatable)
    #[arg(long = "webhook", value_name = "PATH")]
    webhooks: Vec<PathBuf>,

    /// The port of 127.0.0.1 on which you serve the webhooks [default: a free one]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    webhook_port: Option<u16>,

    /// Add a user without rights, as a context of that name (repeatable)
    #[arg(long = "user", value_name = "NAME[=GROUP,...]")]
    pub(super) users: Vec<String>,

    /// Start one more cluster, as a context of that name, with the same CRDs and no webhooks (repeatable)
    #[arg(long = "leaf", value_name = "NAME")]
    pub(super) leaves: Vec<String>,

    #[command(flatten)]
    cluster: ClusterFlags,

    /// Set Kubernetes feature gates
    #[arg(long, value_name = "NAME=BOOL,...", value_delimiter = ',', value_parser = feature_gate)]
    feature_gates: Vec<(String, bool)>,

    /// Pass a flag to kube-apiserver; paths in it must be absolute (repeatable)
    #[arg(long = "api-server-flag", value_name = "FLAG", allow_hyphen_values = true)]
    api_server_flags: Vec<String>,

    /// Keep the servers' logs, in a new subfolder of this one
    #[arg(long, value_name = "FOLDER")]
    keep_logs: Option<PathBuf>,
}

fn feature_gate(text: &str) -> Result<(String, bool), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=true or NAME=false")?;
    Ok((name.trim().to_owned(), sexton_flags::boolean(value.trim())?))
}

impl Options {
    /// The main cluster, and then each leaf.
    pub(super) fn builders(&self) -> Result<Vec<Builder>> {
        let mut common = self.cluster.builder(&[])?;
        common = self.crds.iter().fold(common, Builder::crd_path);
        common = self.api_server_flags.iter().fold(common, Builder::api_server_flag);
        common =
            self.feature_gates.iter().fold(common, |builder, (name, enabled)| builder.feature_gate(name, *enabled));
        common = self.keep_logs.iter().fold(common, Builder::keep_logs);
        let main = self.webhooks.iter().fold(common.clone(), Builder::webhook_path);
        let main = self.webhook_port.into_iter().fold(main, Builder::webhook_port);
        Ok(std::iter::once(main).chain(self.leaves.iter().map(|_| common.clone())).collect())
    }
}
