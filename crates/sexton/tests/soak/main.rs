//! `sexton run` leaks nothing while kinds, namespaces, quotas and objects come and go.
//!
//! The short form asserts on counts. `SEXTON_SOAK=20m` runs for that many minutes, and asserts on memory too; add
//! `--nocapture` to see the samples.

// The samples come from /proc.
#![cfg(target_os = "linux")]

mod churn;
mod sample;
#[allow(dead_code, unused_imports, reason = "the tests of `sexton run` use the rest")]
#[path = "../run/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::MissedTickBehavior;

use crate::sample::Sample;
use crate::support::{Home, PATIENCE, Process, Shared};

const ROUNDS_BETWEEN_RESTS: usize = 3;
const SHORT_FORM_RESTS: usize = 2;
const REST_PERIOD: Duration = Duration::from_secs(10);

/// For at most this long a round leaves entries on purpose: two for its finalized namespace, five for the
/// watches that its quota needed, and one for an Event if it was slow.
const ROUND_MEMORY: Duration = Duration::from_secs(120);
const ENTRIES_PER_ROUND: usize = 8;

/// A race now and then adds a status code or a reason that was not seen before. There are few of those.
const LATE_SERIES: usize = 12;

/// How far anonymous memory may rise between the second and the last quarter of a long run.
const MEMORY_DRIFT_KIB: usize = 512;

fn long_form() -> Option<Duration> {
    let text = std::env::var("SEXTON_SOAK").ok()?;
    let minutes = text.strip_suffix('m').and_then(|minutes| minutes.parse::<u64>().ok());
    Some(Duration::from_secs(60 * minutes.filter(|minutes| *minutes >= 10).expect("SEXTON_SOAK is 10m or more")))
}

/// Waits until nothing is held beyond what a fresh start held, and what is remembered of the last `rounds`.
async fn rest(sexton: &mut Process, fresh: &Sample, rounds: usize, patience: Duration) -> Sample {
    let start = Instant::now();
    loop {
        let now = Sample::of(sexton).await;
        if now.tasks <= fresh.tasks
            && now.sockets <= fresh.sockets
            && now.threads <= fresh.threads
            && now.churned_series == 0
            && now.entries <= fresh.entries + rounds * ENTRIES_PER_ROUND
        {
            return now;
        }
        assert!(start.elapsed() < patience, "with {rounds} rounds remembered, {fresh:?} has become {now:?}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn median_memory(samples: &[Sample]) -> usize {
    let mut sizes: Vec<usize> = samples.iter().map(|sample| sample.anonymous_kib).collect();
    sizes.sort_unstable();
    sizes[sizes.len() / 2]
}

#[tokio::test]
async fn nothing_is_left_of_what_came_and_went() {
    let (length, shared, home) = (long_form(), Shared::turn().await, Home::new());
    churn::prepare(&shared).await;
    let mut sexton = home.run(&shared.kubeconfig(), &["--leader-elect=true"]).watching().await;
    churn::until_prepared(&shared, &mut sexton).await;
    let (start, fresh) = (Instant::now(), Sample::of(&mut sexton).await);
    assert!(fresh.tasks > 0 && fresh.sockets > 0 && fresh.entries > 0, "{fresh:?}");
    println!("{}\n{}", Sample::HEADING, fresh.row(start, 0));

    let (mut ends, mut samples) = (Vec::<Instant>::new(), Vec::new());
    let mut pace = tokio::time::interval(REST_PERIOD);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while length.map_or(samples.len() < SHORT_FORM_RESTS, |length| start.elapsed() < length) {
        pace.tick().await;
        // Side by side, since the server holds up creates of a kind in its first seconds.
        let numbers = ends.len()..ends.len() + ROUNDS_BETWEEN_RESTS;
        join_all(numbers.map(|number| churn::round(&shared, number))).await;
        ends.extend([Instant::now(); ROUNDS_BETWEEN_RESTS]);
        let remembered = ends.iter().filter(|end| end.elapsed() < ROUND_MEMORY).count();
        let sample = rest(&mut sexton, &fresh, remembered, PATIENCE).await;
        println!("{}", sample.row(start, ends.len()));
        samples.push(sample);
        assert!(sample.series <= samples[0].series + LATE_SERIES, "{:?} has become {sample:?}", samples[0]);
    }

    if length.is_some() {
        // The API server's own objects need not be as they were, so the measure is a fresh start on today's state.
        let other_home = Home::new();
        let mut newcomer = other_home.run(&shared.kubeconfig(), &[]).watching().await;
        churn::until_prepared(&shared, &mut newcomer).await;
        let entries = Sample::of(&mut newcomer).await.entries;
        newcomer.stop().await;
        println!("entries of a fresh start: {} at first, {entries} now", fresh.entries);
        let last = rest(&mut sexton, &Sample { entries, ..fresh }, 0, ROUND_MEMORY + PATIENCE).await;
        println!("{}", last.row(start, ends.len()));
        let quarter = samples.len() / 4;
        let (warm, late) = (median_memory(&samples[quarter..2 * quarter]), median_memory(&samples[3 * quarter..]));
        println!("median anonymous memory: {warm} KiB in the second quarter, {late} KiB in the last");
        assert!(late <= warm + MEMORY_DRIFT_KIB, "memory rose from {warm} KiB to {late} KiB");
    }
    sexton.stop().await;
}
