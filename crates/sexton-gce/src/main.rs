//! The `sexton-gce` program: the shared commands, on Google Compute Engine.

mod api;
mod args;
mod gce;
mod help;
mod link;
mod load_balancer;
mod ownership;
mod profile;
#[cfg(test)]
mod simulation;

use std::process::ExitCode;

use anyhow::ensure;
use sexton_cloud::cloud::Result;
use sexton_cloud::cluster::Cluster;
use sexton_cloud::command::{Help, Program};

use crate::api::Compute;
use crate::args::{ConnectArgs, RunArgs, SweepArgs};
use crate::gce::Gce;
use crate::load_balancer::PassthroughPlanner;

impl Program for Gce {
    const HELP: Help = help::HELP;

    type ConnectArgs = ConnectArgs;
    type SweepArgs = SweepArgs;
    type RunArgs = RunArgs;

    async fn connect(cluster_name: &str, args: &ConnectArgs, sweep: SweepArgs) -> anyhow::Result<Self> {
        Ok(Self::new(Compute::new(args.endpoint.clone())?, &args.project, cluster_name, sweep))
    }

    fn check_service_args(args: &RunArgs) -> anyhow::Result<()> {
        ensure!(args.subnet.is_some() && !args.node_tags.is_empty(), "load balancers need --subnet and --node-tags");
        Ok(())
    }

    async fn check_cluster(&self, cluster: &Cluster) -> Result<()> {
        self.check_project_has_nodes(cluster).await
    }

    async fn planner(&self, args: &RunArgs) -> Result<PassthroughPlanner> {
        self.planner_for(args).await.map_err(|error| error.context("cannot use --subnet"))
    }
}

fn main() -> ExitCode {
    sexton_cloud::command::main::<Gce>()
}
