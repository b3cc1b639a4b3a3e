//! The flags that the controllers declare in the registry.

use clap::{Arg, ArgMatches, Command};
use sexton_controllers::Settings;
use sexton_core::internal::{CONTROLLERS, Flag, FlagField};

/// The default settings, changed by those flags.
#[derive(Debug)]
pub(crate) struct ControllerFlags(pub(crate) Settings);

fn flags() -> impl Iterator<Item = &'static Flag> {
    CONTROLLERS.iter().flat_map(|controller| controller.flags)
}

fn to_arg(flag: &Flag) -> Arg {
    let (arg, defaults) = (Arg::new(flag.name).long(flag.name).help(flag.help), &mut Settings::default());
    match flag.field {
        FlagField::Count(field) => {
            arg.value_name("COUNT").value_parser(sexton_flags::positive).default_value(field(defaults).to_string())
        }
        FlagField::Threshold(field) => {
            let parse = |text: &str| text.parse::<i64>().map(|count| usize::try_from(count).unwrap_or(0));
            let arg = arg.value_name("COUNT").value_parser(parse).allow_negative_numbers(true);
            arg.default_value(field(defaults).to_string())
        }
        FlagField::Duration(field) => {
            let default = jiff::SignedDuration::try_from(*field(defaults)).expect("a default is not centuries long");
            let default = format!("{default:#}").replace(' ', "");
            arg.value_name("DURATION").value_parser(sexton_flags::duration).default_value(default)
        }
    }
}

impl clap::Args for ControllerFlags {
    fn augment_args(command: Command) -> Command {
        command.args(flags().map(to_arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ControllerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut parsed = Self(Settings::default());
        parsed.update_from_arg_matches(matches).map(|()| parsed)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for Flag { name, field, .. } in flags() {
            match field {
                FlagField::Count(field) | FlagField::Threshold(field) => {
                    *field(&mut self.0) = *matches.get_one(name).expect("it has a default")
                }
                FlagField::Duration(field) => *field(&mut self.0) = *matches.get_one(name).expect("it has a default"),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::{Args, FromArgMatches};

    use super::*;

    fn parse(line: &str) -> Settings {
        let matches = ControllerFlags::augment_args(Command::new("run")).get_matches_from(line.split(' '));
        ControllerFlags::from_arg_matches(&matches).unwrap().0
    }

    #[test]
    fn a_flag_changes_only_its_own_setting() {
        let mut expected = Settings::default();
        assert_eq!(parse("run"), expected);
        (expected.concurrent_namespace_syncs, expected.orphan_wait) = (3, Duration::from_secs(90));
        assert_eq!(parse("run --concurrent-namespace-syncs=3 --orphan-wait 1m30s"), expected);
        assert_eq!(parse("run --terminated-pod-gc-threshold -1").terminated_pod_gc_threshold, 0);
    }
}
