//! What a subject costs the API server on a cluster that never rests.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use sexton_runtime::{Call, RequestError};

use crate::api::{Api, until};
use crate::comparison::Sample;
use crate::relay::Relay;
use crate::specimens::Specimen;
use crate::trial::Trial;

const TEAMS: usize = 10;
const CUSTOM_KINDS: usize = 50;
const STANDING_KINDS: [&str; 4] = ["Pod", "Pod", "ConfigMap", "Secret"];

const LOAD_TIME: Duration = Duration::from_secs(25);
const POD_INTERVAL: Duration = Duration::from_millis(200);
/// For each of the two policies.
const OWNER_INTERVAL: Duration = Duration::from_secs(2);
const NAMESPACE_INTERVAL: Duration = Duration::from_secs(4);

/// Lets the server collect the garbage of the set-up and of the subject's first lists.
const REST: Duration = Duration::from_secs(10);

/// Rare, because the server's work for the benchmark's own requests is counted too.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

fn team(number: usize) -> String {
    format!("team-{}", number % TEAMS)
}

pub(super) async fn run(trial: &Trial<'_>, size: usize) -> Result<Vec<Sample>> {
    let api = &trial.api;
    api.create_all((0..TEAMS).map(|number| Specimen::new("Namespace", "", &team(number)))).await?;
    api.define(&Vec::from_iter((0..CUSTOM_KINDS).map(|number| format!("Custom{number}")))).await?;
    let standing = (0..size).map(|number| {
        let (turn, kind) = (number / STANDING_KINDS.len(), STANDING_KINDS[number % STANDING_KINDS.len()]);
        Specimen::new(kind, &team(turn), &format!("standing-{number}")).filled().post()
    });
    api.flood(standing).await?;
    let quotas = api.create_all((0..TEAMS).map(|number| Specimen::quota(&team(number)))).await?;

    let relay = Relay::to(&trial.cluster).await?;
    let _running = trial.launch(&[&relay.flag()])?;
    let load = Load { trial, doomed: RefCell::default(), orphans: RefCell::default() };
    for quota in &quotas {
        until("a quota is counted", async || Ok(api.get(&quota.path()).await?["status"]["used"].is_object())).await?;
    }
    load.owner(0, "Foreground").await?;
    load.finish().await?;
    tokio::time::sleep(REST).await;

    let (before, bytes_before) = (Counters::read(api).await?, relay.bytes_returned());
    tokio::try_join!(
        steadily(POD_INTERVAL, async |turn| load.pod(turn).await),
        steadily(OWNER_INTERVAL, async |turn| load.owner(turn, "Orphan").await),
        steadily(OWNER_INTERVAL, async |turn| load.owner(turn + TEAMS / 2, "Foreground").await),
        steadily(NAMESPACE_INTERVAL, async |_| load.namespace().await),
    )?;
    load.finish().await?;
    let (after, bytes) = (Counters::read(api).await?, relay.bytes_returned() - bytes_before);

    load.check(size).await?;
    ensure!(bytes > 0, "the subject went around the relay");
    Ok(vec![
        Sample::headline(format!("Busy with {size}, API server's CPU, s"), after.cpu - before.cpu),
        Sample::new(format!("Busy with {size}, returned to the subject, MB"), bytes as f64 / 1e6),
        Sample::new(format!("Busy with {size}, lists"), after.lists - before.lists),
    ])
}

/// Acts the same number of times however slow the server is, so that each subject gets the same load.
async fn steadily(interval: Duration, act: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    let mut ticks = tokio::time::interval(interval);
    for turn in 0..LOAD_TIME.div_duration_f64(interval).ceil() as usize {
        ticks.tick().await;
        act(turn).await?;
    }
    Ok(())
}

struct Load<'a> {
    trial: &'a Trial<'a>,
    /// What the subject has yet to remove.
    doomed: RefCell<Vec<Specimen>>,
    orphans: RefCell<Vec<Specimen>>,
}

impl Load<'_> {
    async fn create(&self, specimen: Specimen) -> Result<Specimen> {
        Ok(Specimen::reference_to(&self.trial.api.json(specimen.post()).await?))
    }

    async fn pod(&self, turn: usize) -> Result<()> {
        let pod = self.create(Specimen::new("Pod", &team(turn), &self.trial.fresh("job")).filled()).await?;
        self.trial.api.delete(&pod, "Background").await
    }

    async fn owner(&self, turn: usize, policy: &str) -> Result<()> {
        let map = |prefix| Specimen::new("ConfigMap", &team(turn), &self.trial.fresh(prefix));
        let owner = self.create(map("owner")).await?;
        let dependent = self.create(map("dependent").owned_by(&[&owner])).await?;
        self.trial.api.delete(&owner, policy).await?;
        self.doomed.borrow_mut().push(owner);
        if policy == "Orphan" { &self.orphans } else { &self.doomed }.borrow_mut().push(dependent);
        Ok(())
    }

    async fn namespace(&self) -> Result<()> {
        let namespace = self.create(Specimen::new("Namespace", "", &self.trial.fresh("short"))).await?;
        let content = self.create(Specimen::new("ConfigMap", namespace.name(), "content")).await?;
        self.trial.api.delete(&namespace, "Background").await?;
        self.doomed.borrow_mut().extend([namespace, content]);
        Ok(())
    }

    async fn finish(&self) -> Result<()> {
        for object in self.doomed.take() {
            until("every deletion has ended", async || {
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
        for kind in std::collections::BTreeSet::from(STANDING_KINDS) {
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
        let metrics = api.metrics().await?;
        let sum = |name: &str, label: &str| {
            let samples = metrics.lines().filter(|line| line.starts_with(name) && line.contains(label));
            samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        let (cpu, lists) = (sum("process_cpu_seconds_total ", ""), sum("apiserver_request_total{", "\"LIST\""));
        ensure!(cpu > 0.0, "the API server does not report its CPU time");
        Ok(Self { cpu, lists })
    }
}
