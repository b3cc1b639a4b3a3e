//! The flags that `sexton-openstack` adds to the shared ones. clap would show a struct's doc comment in the help.

use clap::builder::NonEmptyStringValueParser;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct ConnectArgs {
    /// The entry in clouds.yaml [default: $OS_CLOUD, or else the other OS_* variables]
    #[arg(long, value_name = "NAME")]
    pub(crate) os_cloud: Option<String>,

    /// Refuse credentials for any project but the one with this id. `teardown --delete` needs it
    #[arg(long, alias = "project-id", value_name = "ID")]
    pub(crate) project: Option<String>,
}

#[derive(Default, clap::Args)]
#[group(skip)]
pub(crate) struct SweepArgs {
    /// With --delete, also release floating IPs that are on no port. One that was kept on purpose looks leaked
    #[arg(long)]
    pub(crate) delete_addresses: bool,

    /// State that the project has no other cluster. A cluster with the default name `kubernetes` needs this
    #[arg(long)]
    pub(crate) only_cluster: bool,

    /// The Cinder CSI driver's --cluster [default: --cluster-name]
    #[arg(long, value_name = "NAME", value_parser = sexton_cloud::command::cluster_name)]
    pub(crate) volume_cluster_name: Option<String>,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct RunArgs {
    /// The subnet for the addresses of load balancers, from which the nodes must be reachable
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) subnet: Option<String>,

    /// The external network for the floating IPs of internet-facing load balancers
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) floating_network: Option<String>,

    /// Octavia's provider for new load balancers [default: the cloud's]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) provider: Option<String>,
}
