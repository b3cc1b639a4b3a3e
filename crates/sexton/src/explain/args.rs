//! The arguments that name a cluster and an object in it, as kubectl takes them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use sexton_explain::{Explainer, Target};
use sexton_runtime::{Client, Connection, Tasks};

use super::output::note;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
pub(super) struct ClusterArgs {
    /// The namespace [default: the context's; without an object, all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub(super) all_namespaces: bool,

    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Act as this user
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,

    /// Act as a member of this group (repeatable)
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,

    /// How long one request may take before its kind counts as unreadable; 0 for the API server's own limit
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = sexton_flags::duration)]
    request_timeout: Duration,
}

impl ClusterArgs {
    pub(super) async fn connect(&self, tasks: &Tasks) -> Result<Explainer> {
        self.connect_to(Connection::infer(self.kubeconfig.clone(), self.context.clone()), tasks).await
    }

    pub(super) async fn connect_to(&self, mut connection: Connection, tasks: &Tasks) -> Result<Explainer> {
        if let Some(user) = &self.user {
            connection = connection.impersonating(user.clone(), self.groups.clone());
        }
        let explainer = Explainer::live(Client::new(connection, tasks).await?, self.request_timeout).await?;
        Ok(explainer.with_kubectl_flags(self.kubectl_flags()))
    }

    /// The namespace that `-n` names, unless `-A` overrides it.
    pub(super) fn namespace(&self) -> Option<String> {
        self.namespace.clone().filter(|_| !self.all_namespaces)
    }

    pub(super) fn locate(&self, target: Target) -> Target {
        if self.all_namespaces {
            target.in_any_namespace()
        } else {
            target.in_namespace(self.namespace().unwrap_or_default())
        }
    }

    fn kubectl_flags(&self) -> impl Iterator<Item = String> {
        let kubeconfig = self.kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display()));
        let context = self.context.iter().map(|name| format!("--context={name}"));
        let user = self.user.iter().map(|name| format!("--as={name}"));
        let groups = self.groups.iter().map(|name| format!("--as-group={name}"));
        kubeconfig.chain(context).chain(user).chain(groups)
    }
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct SourceArgs {
    /// Read a dump and no cluster: kubectl's YAML or JSON, a folder, an archive, a snapshot, or - for standard input
    #[arg(long, value_name = "PATH", help_heading = "Cluster")]
    from: Option<PathBuf>,

    #[command(flatten)]
    pub(super) cluster: ClusterArgs,
}

impl SourceArgs {
    pub(super) async fn open(&self, tasks: &Tasks) -> Result<Explainer> {
        let Some(path) = &self.from else { return self.cluster.connect(tasks).await };
        let explainer = Explainer::from_dump(path)?;
        explainer.dump_time().inspect(|time| note(&format!("Ages count from {time}.\n")));
        Ok(explainer.with_kubectl_flags(self.cluster.kubectl_flags()))
    }
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct TargetArgs {
    /// The object, as in `deploy/web` or `widgets.example.com/one`; or its type alone
    #[arg(value_name = "TYPE[/NAME]", index = 1, required = true)]
    first: Option<String>,

    /// Its name, if the type stands alone
    #[arg(index = 2)]
    name: Option<String>,
}

impl TargetArgs {
    pub(super) fn is_given(&self) -> bool {
        self.first.is_some()
    }

    pub(super) fn parse(&self, SourceArgs { cluster, .. }: &SourceArgs) -> Result<Target> {
        let text = Vec::from_iter(self.first.iter().chain(&self.name).map(String::as_str)).join("/");
        let target: Target = text.parse().ok().context("name one object, as TYPE/NAME or TYPE NAME")?;
        Ok(cluster.locate(target))
    }
}
