//! The benchmark: `cargo run --release --bin sexton-bench -- [WORKLOAD]...`, on a quiet machine.

mod api;
mod plain;
mod population;
mod process;
mod report;
mod specimens;
mod workloads;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::workloads::Workload;

/// Measure Sexton on real servers, and print medians with their spread
#[derive(Parser)]
struct Args {
    /// How often to take each measurement
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// What to measure [default: everything]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; take figures with --release");
    }
    let chosen = if args.workloads.is_empty() { Workload::value_variants() } else { &args.workloads };
    let sexton = process::sexton()?;
    report::heading();
    for workload in chosen {
        workload.run(args.rounds, &sexton).await?;
    }
    Ok(())
}
