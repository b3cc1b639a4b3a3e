//! What `--help` says.

use sexton_cloud::command::Help;

pub(crate) const HELP: Help = Help {
    about: env!("CARGO_PKG_DESCRIPTION"),
    cluster_name: "The cluster's name, as in cloud-provider-openstack's --cluster-name",
    examples: "\
Examples:
  # Report the resources that a running cluster has leaked
  sexton-openstack sweep --os-cloud mine --cluster-name prod

  # Delete the resources that a deleted cluster left behind
  sexton-openstack teardown --cluster-name old --project PROJECT-ID --delete

  # Provide load balancers and volumes
  sexton-openstack run --cluster-name prod --subnet SUBNET-ID --floating-network NETWORK-ID",
    run_examples: "\
Examples:
  # Run all controllers
  sexton-openstack run --cluster-name prod --subnet SUBNET-ID --floating-network NETWORK-ID

  # Provide only volumes, which need no subnet
  sexton-openstack run --cluster-name prod --controllers volume",
    sweep_examples: "\
Examples:
  # Report leaks, and change nothing
  sexton-openstack sweep --cluster-name prod

  # Delete the leaks that are at least a day old, except volumes and loose floating IPs
  sexton-openstack sweep --cluster-name prod --delete --min-age 24h

  # Delete every leak of a project's only cluster, which has the default name
  sexton-openstack sweep --cluster-name kubernetes --only-cluster --delete --delete-volumes --delete-addresses",
    teardown_examples: "\
Examples:
  # Report what the cluster left behind, and change nothing
  sexton-openstack teardown --cluster-name old

  # Delete it, including volumes that are not marked as retained
  sexton-openstack teardown --cluster-name old --project PROJECT-ID --delete --delete-volumes",
};

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_examples_that_parse() {
        sexton_cloud::command::check_examples::<crate::OpenStack>().unwrap();
    }
}
