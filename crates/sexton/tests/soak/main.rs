//! `sexton run` leaks nothing while kinds, namespaces, quotas and objects come and go.
//!
//! The short form asserts on counts. `SEXTON_SOAK=20m` runs for that many minutes, and asserts on memory too; add
//! `--nocapture` to see the samples.

// The samples come from /proc.
#![cfg(target_os = "linux")]

mod churn;
mod sample;

use std::time::{Duration, Instant};

use futures::future::join_all;
use sexton_e2e::{Home, PooledCluster, Process, TIMEOUT, wait_within};
use tokio::time::MissedTickBehavior;

use crate::sample::Sample;

const SEXTON: &str = env!("CARGO_BIN_EXE_sexton");

const ROUNDS_PER_SAMPLE: usize = 3;
const SHORT_FORM_SAMPLES: usize = 2;
const SAMPLE_PERIOD: Duration = Duration::from_secs(10);

/// For at most this long a round leaves entries on purpose: two for its finalized namespace, five for the
/// watches that its quota needed, and one for an Event if it was slow.
const ROUND_RETENTION: Duration = Duration::from_secs(120);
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
async fn wait_for_idle(sexton: &mut Process, fresh: &Sample, rounds: usize, timeout: Duration) -> Sample {
    wait_within(timeout, &format!("with {rounds} rounds remembered, it returns to {fresh:?}"), async || {
        let now = Sample::of(sexton).await;
        let is_idle = now.tasks <= fresh.tasks
            && now.sockets <= fresh.sockets
            && now.threads <= fresh.threads
            && now.churned_series == 0
            && now.entries <= fresh.entries + rounds * ENTRIES_PER_ROUND;
        is_idle.then_some(now).ok_or_else(|| format!("{now:?}"))
    })
    .await
}

fn median_memory(samples: &[Sample]) -> usize {
    let mut sizes: Vec<usize> = samples.iter().map(|sample| sample.anonymous_kib).collect();
    sizes.sort_unstable();
    sizes[sizes.len() / 2]
}

#[tokio::test]
async fn nothing_is_left_of_what_came_and_went() {
    let (length, cluster, home) = (long_form(), PooledCluster::acquire().await, Home::new(SEXTON));
    churn::prepare(&cluster).await;
    let mut sexton = home.run(&cluster.admin_config(), &["--leader-elect=true"]).watching().await;
    churn::until_prepared(&cluster, &mut sexton).await;
    let (start, fresh) = (Instant::now(), Sample::of(&mut sexton).await);
    assert!(fresh.tasks > 0 && fresh.sockets > 0 && fresh.entries > 0, "{fresh:?}");
    println!("{}\n{}", Sample::HEADING, fresh.row(start, 0));

    let (mut ends, mut samples) = (Vec::<Instant>::new(), Vec::new());
    let mut ticker = tokio::time::interval(SAMPLE_PERIOD);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while length.map_or(samples.len() < SHORT_FORM_SAMPLES, |length| start.elapsed() < length) {
        ticker.tick().await;
        // Side by side, since the server holds up creates of a kind in its first seconds.
        let numbers = ends.len()..ends.len() + ROUNDS_PER_SAMPLE;
        join_all(numbers.map(|number| churn::round(&cluster, number))).await;
        ends.extend([Instant::now(); ROUNDS_PER_SAMPLE]);
        let remembered = ends.iter().filter(|end| end.elapsed() < ROUND_RETENTION).count();
        let sample = wait_for_idle(&mut sexton, &fresh, remembered, TIMEOUT).await;
        println!("{}", sample.row(start, ends.len()));
        samples.push(sample);
        assert!(sample.series <= samples[0].series + LATE_SERIES, "{:?} has become {sample:?}", samples[0]);
    }

    if length.is_some() {
        // The API server's own objects need not be as they were, so the measure is a fresh start on today's state.
        let other_home = Home::new(SEXTON);
        let mut newcomer = other_home.run(&cluster.admin_config(), &[]).watching().await;
        churn::until_prepared(&cluster, &mut newcomer).await;
        let entries = Sample::of(&mut newcomer).await.entries;
        newcomer.stop().await;
        println!("entries of a fresh start: {} at first, {entries} now", fresh.entries);
        let last = wait_for_idle(&mut sexton, &Sample { entries, ..fresh }, 0, ROUND_RETENTION + TIMEOUT).await;
        println!("{}", last.row(start, ends.len()));
        let quarter = samples.len() / 4;
        let (warm, late) = (median_memory(&samples[quarter..2 * quarter]), median_memory(&samples[3 * quarter..]));
        println!("median anonymous memory: {warm} KiB in the second quarter, {late} KiB in the last");
        assert!(late <= warm + MEMORY_DRIFT_KIB, "memory rose from {warm} KiB to {late} KiB");
    }
    sexton.stop().await;
}
