//! The `--leader-elect` flags.

use std::time::Duration;

use clap::ArgAction;
use sexton_runtime::Election;

use crate::values;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Leader election")]
pub struct Args {
    /// Work only while holding a Lease, so that replicas can stand by
    #[arg(long, value_name = "BOOL", value_parser = values::boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    leader_elect: bool,

    /// The Lease's name [default: this program's]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,

    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    leader_elect_resource_namespace: String,

    /// The kind of lock
    #[arg(long, value_name = "KIND", default_value = "leases", value_parser = ["leases"])]
    leader_elect_resource_lock: String,

    /// How long a standby waits after the last renewal that it saw
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::duration)]
    leader_elect_lease_duration: Duration,

    /// How long a leader goes on working after its last renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    leader_elect_renew_deadline: Duration,

    /// The time between renewals
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = values::duration)]
    leader_elect_retry_period: Duration,
}

impl Args {
    pub fn election(&self, program: &str) -> Option<Election> {
        let name = self.leader_elect_resource_name.as_deref().unwrap_or(program);
        let mut election = Election::new(&self.leader_elect_resource_namespace, name);
        election.lease_duration = self.leader_elect_lease_duration;
        election.renew_deadline = self.leader_elect_renew_deadline;
        election.retry_period = self.leader_elect_retry_period;
        self.leader_elect.then_some(election)
    }
}
