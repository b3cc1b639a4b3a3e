//! What `--help` says.

use sexton_cloud::command::Help;

pub(crate) const HELP: Help = Help {
    about: env!("CARGO_PKG_DESCRIPTION"),
    cluster_name: "The name with which `run` marks what it creates. Other controllers' resources do not carry one",
    examples: "\
Examples:
  # Report the resources that a running cluster has leaked, and print the flags that teardown will need
  sexton-gce sweep --project mine --cluster-name prod

  # Delete the resources that a deleted cluster left behind
  sexton-gce teardown --project mine --cluster-name old --cluster-id 0123456789abcdef --node-tags old-node --delete",
    run_examples: "\
Examples:
  # Run all controllers
  sexton-gce run --project mine --cluster-name prod --node-tags prod-node --subnet projects/mine/regions/us-east1/subnetworks/nodes

  # Provide only disks, which need no subnet
  sexton-gce run --project mine --cluster-name prod --controllers volume",
    sweep_examples: "\
Examples:
  # Report leaks, and change nothing
  sexton-gce sweep --project mine --cluster-name prod

  # Delete every leak of a project's only cluster, lone addresses and disks without labels too
  sexton-gce sweep --project mine --cluster-name prod --only-cluster --delete --delete-volumes",
    teardown_examples: "\
Examples:
  # Report what the cluster left behind, with the flags that its last sweep printed
  sexton-gce teardown --project mine --cluster-name old --cluster-id 0123456789abcdef --node-tags old-node",
};

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_examples_that_parse() {
        sexton_cloud::command::check_examples::<crate::Gce>().unwrap();
    }
}
