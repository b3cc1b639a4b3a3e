//! What `sexton envtest` costs a suite, beside the same binaries alone.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use sexton_runtime::Call;
use sexton_testenv::Cluster;

use crate::api::Api;
use crate::baseline::{Baseline, Programs};
use crate::process::Process;
use crate::report;

const TESTS: usize = 20;
const OBJECTS_PER_TEST: usize = 10;
/// As Gomega's `Eventually` would wait between two steps.
const PAUSE: Duration = Duration::from_millis(10);
const SETTLE_TIME: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(10);

const MEASURES: [&str; 4] = ["Start", "CPU for a start and a suite", "CPU for each idle second", "Stop"];

pub(super) async fn run(rounds: u32, sexton: &std::path::Path) -> Result<()> {
    // This start is not timed: it may download the binaries, and it brings them into the page cache.
    let first = Cluster::start().await?;
    let subjects = [Programs::of(&first)?, Programs::wrapped_by(sexton)?];
    first.stop().await?;

    let (mut samples, mut up) = ([Vec::new(), Vec::new()], Vec::new());
    for round in 0..rounds as usize {
        // They take turns at going first.
        for subject in [round % 2, 1 - round % 2] {
            samples[subject].push(measure(&subjects[subject]).await?);
        }
        let process = Process::start(sexton, ["up".as_ref()])?;
        tokio::time::sleep(SETTLE_TIME * 5).await;
        up.push(idle(|| process.cpu_of_tree()).await?);
    }
    for (index, measure) in MEASURES.into_iter().enumerate() {
        let [plain, ours] = samples.each_ref().map(|all| Vec::from_iter(all.iter().map(|each| each[index])));
        report::times(&format!("{measure}, plain envtest"), &plain);
        report::times(&format!("{measure}, `sexton envtest`"), &ours);
        report::ratios("The second, in times the first", &ours, &plain);
    }
    report::times("CPU for each idle second, `sexton up`", &up);
    Ok(())
}

/// In the order of [`MEASURES`].
async fn measure(programs: &Programs) -> Result<[Duration; 4]> {
    let started = Instant::now();
    programs.ask_for_help()?;
    let servers = Baseline::start(programs).await?;
    let start = started.elapsed();
    suite(&Api::connect(servers.config.clone()).await?).await?;
    tokio::time::sleep(SETTLE_TIME).await;
    let (suite, idle) = (Duration::from_secs_f64(servers.cpu()? / 1000.0), idle(|| servers.cpu()).await?);
    let started = Instant::now();
    servers.stop().await?;
    Ok([start, suite, idle, started.elapsed()])
}

async fn idle(cpu: impl Fn() -> Result<f64>) -> Result<Duration> {
    let before = cpu()?;
    tokio::time::sleep(IDLE_TIME).await;
    Ok(Duration::from_secs_f64((cpu()? - before).max(0.0) / 1000.0 / IDLE_TIME.as_secs_f64()))
}

/// Each test creates, changes, reads and deletes its objects, as one must that is written for plain envtest.
async fn suite(api: &Api) -> Result<()> {
    const MAPS: &str = "/api/v1/namespaces/default/configmaps";
    api.install_crds(&["Widget".into(), "Gadget".into()]).await?;
    for test in 0..TESTS {
        let names = Vec::from_iter((0..OBJECTS_PER_TEST).map(|index| format!("test-{test}-{index}")));
        for name in &names {
            let (path, map) = (format!("{MAPS}/{name}"), json!({ "metadata": { "name": name } }));
            api.json(Call::new("POST", MAPS).body("application/json", map.to_string())).await?;
            api.json(Call::new("PATCH", &path).body("application/merge-patch+json", r#"{"data":{"a":"b"}}"#)).await?;
            tokio::time::sleep(PAUSE).await;
            api.get(&path).await?;
        }
        api.get(MAPS).await?;
        api.send_all(names.iter().map(|name| Call::new("DELETE", format!("{MAPS}/{name}")))).await?;
    }
    Ok(())
}
