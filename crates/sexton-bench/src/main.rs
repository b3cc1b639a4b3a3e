//! The benchmark: `cargo run --release --bin sexton-bench -- [WORKLOAD]...`, on a quiet machine.

mod api;
mod baseline;
mod chart;
mod comparison;
mod objects;
mod population;
mod process;
mod proxy;
mod report;
mod trial;
mod watch;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::comparison::Comparison;
use self::trial::Subject;
use self::workloads::Workload;

const EXAMPLES: &str = "\
Examples:
  # Run every workload, and draw the chart
  sexton-bench --chart docs/performance.svg

  # Compare two subjects on one workload
  sexton-bench --subjects sexton,unthrottled foreground

  # Take a quick look at two workloads
  sexton-bench --rounds 3 cascade quota";

/// Give Sexton and kube-controller-manager the same work on real servers, and print medians with their spread
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
struct Args {
    /// How often to take each measurement. A subject that is slow at one gets fewer rounds
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// The time after which a compared measurement gets no further round
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    budget: u64,

    /// What to compare [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    subjects: Vec<Subject>,

    /// How many objects the cluster holds in the workload `busy`. Each number is one run
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "2000,20000")]
    busy_objects: Vec<usize>,

    /// How many objects the cluster holds in the workload `memory-large`
    #[arg(long, value_name = "COUNT", default_value_t = 50_000)]
    large_objects: usize,

    /// One round of the workload `core`, which needs a process of its own
    #[arg(long, hide = true)]
    core_round: Option<usize>,

    /// Draw the ratios to the unthrottled kube-controller-manager in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// What to measure [default: everything]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
}

/// The settings that every workload gets.
struct Settings {
    rounds: u32,
    budget: Duration,
    subjects: Vec<Subject>,
    busy_objects: Vec<usize>,
    large_objects: usize,
    sexton: PathBuf,
}

fn or_all<T: ValueEnum>(chosen: Vec<T>) -> Vec<T> {
    if chosen.is_empty() { T::value_variants().to_vec() } else { chosen }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(size) = args.core_round {
        return workloads::print_core_round(size);
    }
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; take figures with --release");
    }
    let settings = Settings {
        rounds: args.rounds,
        budget: Duration::from_secs(args.budget),
        subjects: or_all(args.subjects),
        busy_objects: args.busy_objects,
        large_objects: args.large_objects,
        sexton: process::sexton()?,
    };
    let (compared, alone): (Vec<_>, Vec<_>) = or_all(args.workloads).into_iter().partition(|each| each.is_compared());
    let mut comparison = Comparison::default();
    for (index, workload) in compared.into_iter().enumerate() {
        if index == 0 {
            comparison::heading();
        }
        workload.compare(&settings, &mut comparison).await?;
        comparison.print_new_rows();
    }
    for (index, workload) in alone.into_iter().enumerate() {
        if index == 0 {
            report::heading();
        }
        workload.run(&settings).await?;
    }
    if let Some(path) = args.chart {
        std::fs::write(&path, chart::draw(&comparison.headlines()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_parse() {
        let examples: Vec<_> = EXAMPLES.lines().filter(|line| line.starts_with("  sexton-bench ")).collect();
        assert!(!examples.is_empty());
        for example in examples {
            if let Err(error) = Args::try_parse_from(example.split_whitespace()) {
                panic!("{example}: {error}");
            }
        }
    }
}
