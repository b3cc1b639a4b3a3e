//! `sexton-sim FIRST..END` runs those seeds on every core, and `sexton-sim SEED` one.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use sexton_sim::{Failure, Scenario, Statistics, check};

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let seeds = match argument.split_once("..") {
        Some((first, end)) => first.parse().ok().zip(end.parse().ok()),
        None => argument.parse::<u64>().ok().map(|seed| (seed, seed.saturating_add(1))),
    };
    let Some((first, end)) = seeds.filter(|(first, end)| first < end) else {
        eprintln!("usage: sexton-sim SEED | FIRST..END");
        return ExitCode::from(2);
    };
    match run(first, end) {
        Ok(Statistics { events, writes }) => {
            println!("writes by reason: {writes:?}");
            println!("{} seeds passed, with {events} events and {} writes", end - first, writes.values().sum::<u64>());
            ExitCode::SUCCESS
        }
        Err(failure) => {
            println!("{failure}");
            ExitCode::FAILURE
        }
    }
}

/// Stops at the lowest seed that fails.
fn run(first: u64, end: u64) -> Result<Statistics, Failure> {
    let (next, end) = (AtomicU64::new(first), AtomicU64::new(end));
    let (total, failures) = (Mutex::new(Statistics::default()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < end.load(Ordering::Relaxed))
        {
            match check(Scenario::generate(seed)) {
                Ok(statistics) => *total.lock().expect("no worker panics") += statistics,
                Err(failure) => {
                    end.fetch_min(seed, Ordering::Relaxed);
                    failures.lock().expect("no worker panics").push(failure);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });
    let failure =
        failures.into_inner().expect("no worker panics").into_iter().min_by_key(|failure: &Failure| failure.seed);
    failure.map_or(Ok(total.into_inner().expect("no worker panics")), Err)
}
