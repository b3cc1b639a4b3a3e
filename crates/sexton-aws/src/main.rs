//! The `sexton-aws` program: the shared commands, on AWS.

mod aws;
mod help;
mod load_balancer;
mod profile;
#[cfg(test)]
mod simulation;

use std::process::ExitCode;

use anyhow::ensure;
use clap::ArgAction;
use sexton_cloud::cloud::Result;
use sexton_cloud::cluster::Cluster;
use sexton_cloud::command::{Help, NoArgs, Program};

use crate::aws::Aws;
use crate::load_balancer::NlbPlanner;

#[derive(clap::Args)]
#[group(skip)]
struct RunArgs {
    /// The subnets for load balancers, one in each zone
    #[arg(long, value_name = "IDS", value_delimiter = ',', action = ArgAction::Set)]
    subnets: Vec<String>,

    /// The subnets for internet-facing load balancers [default: --subnets]
    #[arg(long, value_name = "IDS", value_delimiter = ',', action = ArgAction::Set)]
    public_subnets: Vec<String>,
}

impl Program for Aws {
    const HELP: Help = help::HELP;

    type ConnectArgs = NoArgs;
    type SweepArgs = NoArgs;
    type RunArgs = RunArgs;

    async fn connect(cluster_name: &str, _: &NoArgs, _: NoArgs) -> anyhow::Result<Self> {
        Self::from_environment(cluster_name.into()).await
    }

    fn check_service_args(args: &RunArgs) -> anyhow::Result<()> {
        ensure!(!args.subnets.is_empty(), "load balancers need --subnets");
        Ok(())
    }

    async fn check_cluster(&self, cluster: &Cluster) -> Result<()> {
        self.check_account_has_nodes(cluster).await
    }

    async fn planner(&self, RunArgs { subnets, public_subnets }: &RunArgs) -> Result<NlbPlanner> {
        let public_subnets = if public_subnets.is_empty() { subnets } else { public_subnets };
        let vpc_id =
            self.vpc_of([subnets, public_subnets]).await.map_err(|error| error.context("cannot use --subnets"))?;
        Ok(NlbPlanner { vpc_id, internal_subnets: subnets.clone(), public_subnets: public_subnets.clone() })
    }
}

fn main() -> ExitCode {
    sexton_cloud::command::main::<Aws>()
}
