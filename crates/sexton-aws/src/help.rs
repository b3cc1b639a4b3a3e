//! The examples at the end of each command's `--help`.

pub(crate) const MAIN: &str = "\
Examples:
  # Report the resources that a running cluster has leaked
  sexton-aws sweep --cluster-name prod

  # Delete the resources that a deleted cluster left behind
  sexton-aws teardown --cluster-name old --delete

  # Provide load balancers and volumes
  sexton-aws run --cluster-name prod --subnets subnet-a,subnet-b";

pub(crate) const RUN: &str = "\
Examples:
  # Run all controllers
  sexton-aws run --cluster-name prod --subnets subnet-a,subnet-b

  # Put internet-facing load balancers in other subnets than internal ones
  sexton-aws run --cluster-name prod --subnets subnet-a --public-subnets subnet-c

  # Provide only volumes, which need no subnets
  sexton-aws run --cluster-name prod --controllers volume";

pub(crate) const SWEEP: &str = "\
Examples:
  # Report leaks, and change nothing
  sexton-aws sweep --cluster-name prod

  # Delete the leaks that are at least a day old, except volumes
  sexton-aws sweep --cluster-name prod --delete --min-age 24h

  # Print JSON, and exit with status 3 if anything has leaked
  sexton-aws sweep --cluster-name prod --context prod --fail-on-leak -o json";

pub(crate) const TEARDOWN: &str = "\
Examples:
  # Report what the cluster left behind, and change nothing
  sexton-aws teardown --cluster-name old

  # Delete it, including volumes that are not tagged as retained
  sexton-aws teardown --cluster-name old --delete --delete-volumes";

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_has_examples_that_parse() {
        let root = crate::Command::command();
        for command in root.get_subcommands().chain([&root]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  sexton-aws ")).collect();
            assert!(!examples.is_empty(), "{} has no examples", command.get_name());
            for example in examples {
                if let Err(error) = root.clone().try_get_matches_from(example.split_whitespace()) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
