//! What a subject costs the API server on a cluster under constant load.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use sexton_runtime::{Call, RequestError};

use crate::api::{Api, Propagation, wait_until};
use crate::comparison::Sample;
use crate::objects::Object;
use crate::proxy::CountingProxy;
use crate::trial::Trial;

const TEAMS: usize = 10;
const CUSTOM_KINDS: usize = 50;
const STATIC_KINDS: [&str; 4] = ["Pod", "Pod", "ConfigMap", "Secret"];

/// The objects that stay, when the load is only the background of another workload.
const STANDING_BESIDE: usize = 5_000;

const LOAD_TIME: Duration = Duration::from_secs(25);
const POD_INTERVAL: Duration = Duration::from_millis(200);
/// For each of the two policies.
const OWNER_INTERVAL: Duration = Duration::from_secs(2);
const NAMESPACE_INTERVAL: Duration = Duration::from_secs(4);

/// Lets the server's Go runtime free the memory of the set-up and of the subject's first lists.
const WARM_UP: Duration = Duration::from_secs(10);

/// Rare, because the server's work for the benchmark's own requests is counted too.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

fn team(number: usize) -> String {
    format!("team-{}", number % TEAMS)
}

/// Creates the objects that stay, and returns the quotas.
async fn populate(api: &Api, size: usize) -> Result<Vec<Object>> {
    api.create_all((0..TEAMS).map(|number| Object::new("Namespace", "", &team(number)))).await?;
    api.install_crds(&Vec::from_iter((0..CUSTOM_KINDS).map(|number| format!("Custom{number}")))).await?;
    let standing = (0..size).map(|number| {
        let (turn, kind) = (number / STATIC_KINDS.len(), STATIC_KINDS[number % STATIC_KINDS.len()]);
        Object::new(kind, &team(turn), &format!("standing-{number}")).with_payload().post()
    });
    api.send_all(standing).await?;
    api.create_all((0..TEAMS).map(|number| Object::quota(&team(number)))).await
}

/// Runs another workload under the same load. Only its times are kept, since the load's requests would count too.
pub(super) async fn beside(trial: &Trial<'_>, work: impl Future<Output = Result<Vec<Sample>>>) -> Result<Vec<Sample>> {
    populate(&trial.api, STANDING_BESIDE).await?;
    trial.counts_requests.set(false);
    let load = Load { trial, pending: RefCell::default(), orphans: RefCell::default() };
    let steady_load = async {
        // Admission refuses pods until the subject has counted their quota.
        for quota in (0..TEAMS).map(|number| Object::quota(&team(number))) {
            wait_until_counted(&trial.api, &quota).await?;
        }
        load.apply(Duration::MAX).await
    };
    let samples = tokio::select! {
        samples = work => samples?,
        outcome = steady_load => return outcome.map(|()| Vec::new()),
    };
    let times = samples.into_iter().filter(|sample| sample.is_headline);
    Ok(times
        .map(|Sample { metric, value, .. }| Sample::new(metric.replace(", ms", " under load, ms"), value))
        .collect())
}

async fn wait_until_counted(api: &Api, quota: &Object) -> Result<()> {
    wait_until("a quota is counted", async || Ok(api.get(&quota.path()).await?["status"]["used"]["pods"].is_string()))
        .await
}

pub(super) async fn run(trial: &Trial<'_>, size: usize) -> Result<Vec<Sample>> {
    let (api, quotas) = (&trial.api, populate(&trial.api, size).await?);
    let proxy = CountingProxy::start(&trial.cluster).await?;
    let _process = trial.launch(&[&proxy.flag()])?;
    let load = Load { trial, pending: RefCell::default(), orphans: RefCell::default() };
    for quota in &quotas {
        wait_until_counted(api, quota).await?;
    }
    load.owner(0, Propagation::Foreground).await?;
    load.wait_for_deletions().await?;
    tokio::time::sleep(WARM_UP).await;

    let (before, bytes_before) = (Counters::read(api).await?, proxy.bytes_returned());
    load.apply(LOAD_TIME).await?;
    load.wait_for_deletions().await?;
    let (after, bytes) = (Counters::read(api).await?, proxy.bytes_returned() - bytes_before);

    load.check(size).await?;
    ensure!(bytes > 0, "the subject went around the proxy");
    Ok(vec![
        Sample::headline(format!("Busy with {size}, API server's CPU, s"), after.cpu - before.cpu),
        Sample::new(format!("Busy with {size}, returned to the subject, MB"), bytes as f64 / 1e6),
        Sample::new(format!("Busy with {size}, lists"), after.lists - before.lists),
    ])
}

/// Calls `act` a fixed number of times however slow the server is, so that each subject gets the same load.
async fn repeat_every(interval: Duration, time: Duration, act: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    let mut ticks = tokio::time::interval(interval);
    for turn in 0..time.div_duration_f64(interval).ceil() as usize {
        ticks.tick().await;
        act(turn).await?;
    }
    Ok(())
}

struct Load<'a> {
    trial: &'a Trial<'a>,
    /// What the subject has yet to remove.
    pending: RefCell<Vec<Object>>,
    orphans: RefCell<Vec<Object>>,
}

impl Load<'_> {
    async fn apply(&self, time: Duration) -> Result<()> {
        tokio::try_join!(
            repeat_every(POD_INTERVAL, time, async |turn| self.pod(turn).await),
            repeat_every(OWNER_INTERVAL, time, async |turn| self.owner(turn, Propagation::Orphan).await),
            repeat_every(OWNER_INTERVAL, time, async |turn| self
                .owner(turn + TEAMS / 2, Propagation::Foreground)
                .await),
            repeat_every(NAMESPACE_INTERVAL, time, async |_| self.namespace().await),
        )
        .map(drop)
    }

    async fn create(&self, object: Object) -> Result<Object> {
        Ok(Object::reference_to(&self.trial.api.json(object.post()).await?))
    }

    async fn pod(&self, turn: usize) -> Result<()> {
        let pod = self.create(Object::new("Pod", &team(turn), &self.trial.unique_name("job")).with_payload()).await?;
        self.trial.api.delete(&pod, Propagation::Background).await
    }

    async fn owner(&self, turn: usize, policy: Propagation) -> Result<()> {
        let map = |prefix| Object::new("ConfigMap", &team(turn), &self.trial.unique_name(prefix));
        let owner = self.create(map("owner")).await?;
        let dependent = self.create(map("dependent").owned_by(&[&owner])).await?;
        self.trial.api.delete(&owner, policy).await?;
        self.pending.borrow_mut().push(owner);
        if policy == Propagation::Orphan { &self.orphans } else { &self.pending }.borrow_mut().push(dependent);
        Ok(())
    }

    async fn namespace(&self) -> Result<()> {
        let namespace = self.create(Object::new("Namespace", "", &self.trial.unique_name("short"))).await?;
        let content = self.create(Object::new("ConfigMap", namespace.name(), "content")).await?;
        self.trial.api.delete(&namespace, Propagation::Background).await?;
        self.pending.borrow_mut().extend([namespace, content]);
        Ok(())
    }

    async fn wait_for_deletions(&self) -> Result<()> {
        for object in self.pending.take() {
            wait_until("every deletion has ended", async || {
                match self.trial.api.json(Call::new("GET", object.path())).await {
                    Ok(_) => {
                        tokio::time::sleep(POLL_INTERVAL).await;
                        Ok(false)
                    }
                    Err(error) if error.downcast_ref().and_then(RequestError::code) == Some(404) => Ok(true),
                    Err(error) => Err(error),
                }
            })
            .await?;
        }
        Ok(())
    }

    async fn check(&self, size: usize) -> Result<()> {
        let (api, mut standing) = (&self.trial.api, 0);
        for orphan in self.orphans.take() {
            let owners = &api.get(&orphan.path()).await?["metadata"]["ownerReferences"];
            ensure!(owners.is_null(), "{} still names its owner", orphan.name());
        }
        for kind in std::collections::BTreeSet::from(STATIC_KINDS) {
            standing += api.list(kind, "").await?.iter().filter(|each| each.name().starts_with("standing")).count();
        }
        ensure!(standing == size, "{standing} of {size} standing objects are left");
        Ok(())
    }
}

/// The API server's totals since its start.
struct Counters {
    cpu: f64,
    lists: f64,
}

impl Counters {
    async fn read(api: &Api) -> Result<Self> {
        let lists = api.metrics().await?.sum("apiserver_request_total{", |line| line.contains("\"LIST\""));
        Ok(Self { cpu: api.server_cpu().await?, lists })
    }
}
