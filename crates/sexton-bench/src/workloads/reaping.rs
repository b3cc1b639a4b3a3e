//! Expired Jobs and finished pods, which are waiting when the subject starts.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sexton_runtime::Call;

use crate::comparison::Sample;
use crate::objects::{Object, merge_patch};
use crate::trial::Trial;

const COUNT: usize = 5_000;
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn pod_spec() -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]})
}

pub(super) async fn jobs(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let spec = |ttl: u32| json!({"ttlSecondsAfterFinished": ttl, "template": {"spec": pod_spec()}});
    let conditions =
        ["FailureTarget", "Failed"].map(|each| json!({"type": each, "status": "True", "lastTransitionTime": LONG_AGO}));
    let status = json!({"startTime": LONG_AGO, "conditions": conditions});
    let jobs = create(trial, "Job", [spec(0), spec(2_000_000_000)], status).await?;
    let by_hand = async {
        let delete = |job: &Object| Call::new("DELETE", format!("{}?propagationPolicy=Foreground", job.path()));
        trial.api.send_all(jobs.iter().map(delete)).await?;
        trial
            .api
            .send_all(jobs.iter().map(|job| merge_patch(job.path(), &json!({"metadata": {"finalizers": null}}))))
            .await
    };
    measure(trial, "Job", "expired Jobs", &["--controllers=garbagecollector,ttl-after-finished"], by_hand).await
}

pub(super) async fn pods(trial: &Trial<'_>) -> Result<Vec<Sample>> {
    let pods = create(trial, "Pod", [pod_spec(), pod_spec()], json!({"phase": "Succeeded"})).await?;
    let flags = ["--controllers=podgc", "--terminated-pod-gc-threshold=1"];
    measure(trial, "Pod", "finished pods", &flags, trial.api.delete_all(&pods)).await
}

/// Gives those that are to go. The one that is to stay gets the second spec, and is the last in every order.
async fn create(trial: &Trial<'_>, kind: &str, [doomed, kept]: [Value; 2], status: Value) -> Result<Vec<Object>> {
    let new = |name: &str, spec: &Value| {
        let mut object = Object::new(kind, "default", name);
        object.0["spec"] = spec.clone();
        object
    };
    let all = trial.api.create_all((0..COUNT).map(|number| new(&format!("doomed-{number}"), &doomed))).await?;
    let last = trial.api.create(new("kept", &kept)).await?;
    let finish = |object: &Object| merge_patch(format!("{}/status", object.path()), &json!({"status": status}));
    trial.api.send_all(all.iter().chain([&last]).map(finish)).await?;
    Ok(all)
}

async fn measure(
    trial: &Trial<'_>,
    kind: &str,
    name: &str,
    flags: &[&str],
    by_hand: impl Future<Output = Result<()>>,
) -> Result<Vec<Sample>> {
    let (mut watch, mut process) = (trial.api.watch(kind, "default").await?, None);
    let cost = trial.cost(async {
        match trial.is_bare() {
            true => futures::future::try_join(by_hand, watch.wait_for_deletions("doomed", COUNT)).await.map(drop),
            false => {
                process = Some(trial.launch(flags)?);
                watch.wait_for_deletions("doomed", COUNT).await
            }
        }
    });
    let cost = cost.await?;
    ensure!(trial.api.list(kind, "default").await?.len() == 1, "the one that was to stay has gone");
    let mut samples = vec![Sample::new(format!("{COUNT} {name}, ms"), cost.milliseconds)];
    samples.extend(
        (!trial.is_bare()).then(|| Sample::new(format!("{COUNT} {name}, requests each"), cost.requests / COUNT as f64)),
    );
    Ok(samples)
}
