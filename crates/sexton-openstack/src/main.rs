//! The `sexton-openstack` program: the shared commands, on OpenStack.

mod api;
mod args;
mod help;
mod load_balancer;
mod openstack;
mod profile;
#[cfg(test)]
mod simulation;

use std::process::ExitCode;

use anyhow::ensure;
use sexton_cloud::cloud::Result;
use sexton_cloud::cluster::Cluster;
use sexton_cloud::command::{Help, Program};

use crate::api::{Config, Session};
use crate::args::{ConnectArgs, RunArgs, SweepArgs};
use crate::load_balancer::OctaviaPlanner;
use crate::openstack::OpenStack;

impl Program for OpenStack {
    const HELP: Help = help::HELP;

    type ConnectArgs = ConnectArgs;
    type SweepArgs = SweepArgs;
    type RunArgs = RunArgs;

    async fn connect(cluster_name: &str, args: &ConnectArgs, sweep: SweepArgs) -> anyhow::Result<Self> {
        let config = Config::load(args.os_cloud.as_deref(), &|name| std::env::var(name).ok())?;
        Ok(Self { session: Session::new(config, args.project.clone())?, cluster: cluster_name.into(), sweep })
    }

    fn check_service_args(args: &RunArgs) -> anyhow::Result<()> {
        ensure!(args.subnet.is_some(), "load balancers need --subnet");
        Ok(())
    }

    async fn check_cluster(&self, cluster: &Cluster) -> Result<()> {
        self.check_project_has_nodes(cluster).await
    }

    async fn planner(&self, args: &RunArgs) -> Result<OctaviaPlanner> {
        let planner = OctaviaPlanner {
            subnet: args.subnet.clone().unwrap_or_default(),
            floating_network: args.floating_network.clone(),
            provider: args.provider.clone(),
        };
        self.check_networks(&planner).await.map(|()| planner)
    }
}

fn main() -> ExitCode {
    sexton_cloud::command::main::<OpenStack>()
}
