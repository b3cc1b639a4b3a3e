//! What `--help` says.

use sexton_cloud::command::Help;

pub(crate) const HELP: Help = Help {
    about: env!("CARGO_PKG_DESCRIPTION"),
    cluster_name: "The NAME in the tag kubernetes.io/cluster/NAME",
    examples: MAIN,
    run_examples: RUN,
    sweep_examples: SWEEP,
    teardown_examples: TEARDOWN,
};

const MAIN: &str = "\
Examples:
  # Report the resources that a running cluster has leaked
  sexton-aws sweep --cluster-name prod

  # Delete the resources that a deleted cluster left behind
  sexton-aws teardown --cluster-name old --delete

  # Provide load balancers and volumes
  sexton-aws run --cluster-name prod --subnets subnet-a,subnet-b";

const RUN: &str = "\
Examples:
  # Run all controllers
  sexton-aws run --cluster-name prod --subnets subnet-a,subnet-b

  # Put internet-facing load balancers in other subnets than internal ones
  sexton-aws run --cluster-name prod --subnets subnet-a --public-subnets subnet-c

  # Provide only volumes, which need no subnets
  sexton-aws run --cluster-name prod --controllers volume";

const SWEEP: &str = "\
Examples:
  # Report leaks, and change nothing
  sexton-aws sweep --cluster-name prod

  # Delete the leaks that are at least a day old, except volumes
  sexton-aws sweep --cluster-name prod --delete --min-age 24h

  # Print JSON, and exit with status 3 if anything has leaked
  sexton-aws sweep --cluster-name prod --context prod --fail-on-leak -o json";

const TEARDOWN: &str = "\
Examples:
  # Report what the cluster left behind, and change nothing
  sexton-aws teardown --cluster-name old

  # Delete it, including volumes that are not tagged as retained
  sexton-aws teardown --cluster-name old --delete --delete-volumes";

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_has_examples_that_parse() {
        sexton_cloud::command::check_examples::<crate::Aws>().unwrap();
    }
}
