//! The flags that `sexton-gce` adds to the shared ones. clap would show a struct's doc comment in the help.

use reqwest::Url;

use crate::link::{Link, is_segment};
use crate::ownership::names::{is_cluster_hash, is_cluster_id};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct ConnectArgs {
    /// The id of the project that has the cluster's instances
    #[arg(long, value_name = "ID", value_parser = name)]
    pub(crate) project: String,

    /// The URL of the Compute Engine API
    #[arg(
        long,
        value_name = "URL",
        env = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE",
        hide_env_values = true,
        default_value = "https://compute.googleapis.com/compute/v1/"
    )]
    pub(crate) endpoint: Url,
}

#[derive(Default, clap::Args)]
#[group(skip)]
pub(crate) struct SweepArgs {
    /// State that the project has no other cluster, so that what no cluster is proved to own counts as this one's
    #[arg(long)]
    pub(crate) only_cluster: bool,

    /// For teardown: the UID of the cluster's namespace kube-system
    #[arg(long, value_name = "UID", value_parser = name)]
    pub(crate) cluster_uid: Option<String>,

    /// For teardown: the 16 digits that end names such as k8s-ig--ID, or the 8 characters that follow k8s2-
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = cluster_id)]
    pub(crate) cluster_id: Vec<String>,

    /// For teardown: the network tags that only the cluster's instances had
    #[arg(long, value_name = "TAGS", value_delimiter = ',', value_parser = name)]
    pub(crate) node_tags: Vec<String>,

    /// For teardown: what the labels of the cluster's disks call it
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = sexton_cloud::command::cluster_name)]
    pub(crate) disk_cluster: Vec<String>,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct RunArgs {
    /// The nodes' subnet, as projects/PROJECT/regions/REGION/subnetworks/NAME
    #[arg(long, value_name = "PATH", value_parser = subnet)]
    pub(crate) subnet: Option<Link>,

    /// The network tags of the nodes, which the firewalls of load balancers apply to
    #[arg(long, value_name = "TAGS", value_delimiter = ',', value_parser = name, action = clap::ArgAction::Set)]
    pub(crate) node_tags: Vec<String>,
}

fn name(text: &str) -> Result<String, &'static str> {
    is_segment(text).then(|| text.into()).ok_or("expected letters, digits and -_.:")
}

fn cluster_id(text: &str) -> Result<String, &'static str> {
    let is_valid = is_cluster_id(text) || is_cluster_hash(text);
    is_valid.then(|| text.into()).ok_or("expected 16 hexadecimal digits, or 8 small letters and digits")
}

fn subnet(text: &str) -> Result<Link, &'static str> {
    let link = Link::parse(text).filter(|link| link.collection() == "subnetworks" && link.scope() != "global");
    link.ok_or("expected projects/PROJECT/regions/REGION/subnetworks/NAME")
}
