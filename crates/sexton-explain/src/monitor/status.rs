//! The monitor's `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;

use sexton_runtime::{Client, Metrics, Page, printable};
use tokio::sync::watch;

use super::observation::Observation;
use super::series::Series;

#[derive(Default)]
pub(super) struct Status(watch::Sender<State>);

#[derive(Default)]
struct State {
    awaits_listing: bool,
    /// By a number, because a cluster that is added again can have two entries for a moment.
    clusters: BTreeMap<u64, ClusterState>,
    last_number: u64,
}

#[derive(Clone, Default)]
struct ClusterState {
    name: String,
    client: Option<Client>,
    has_tried: bool,
    /// `None` while the cluster cannot be seen. Old counts would pass for current ones.
    observation: Option<Arc<Observation>>,
}

/// One cluster's place in the pages, until it is dropped.
pub(super) struct Entry<'a>(&'a Status, u64);

impl Entry<'_> {
    pub(super) fn set_client(&self, client: Client) {
        self.change(|cluster| cluster.client = Some(client));
    }

    pub(super) fn set_observation(&self, observation: Option<Observation>) {
        self.change(|cluster| (cluster.observation, cluster.has_tried) = (observation.map(Arc::new), true));
    }

    fn change(&self, change: impl FnOnce(&mut ClusterState)) {
        self.0.0.send_modify(|state| change(state.clusters.entry(self.1).or_default()));
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| drop(state.clusters.remove(&self.1)));
    }
}

impl Status {
    pub(super) fn register(&self, name: &str) -> Entry<'_> {
        let mut entry = Entry(self, 0);
        self.0.send_modify(|state| {
            state.last_number += 1;
            entry.1 = state.last_number;
        });
        entry.change(|cluster| cluster.name = name.into());
        entry
    }

    pub(super) fn set_awaits_listing(&self, awaits_listing: bool) {
        self.0.send_modify(|state| state.awaits_listing = awaits_listing);
    }

    pub(super) fn render(&self, page: Page) -> Result<String, String> {
        let (awaits_listing, clusters) = {
            let state = self.0.borrow();
            (
                state.awaits_listing,
                BTreeMap::from_iter(state.clusters.values().map(|each| (each.name.clone(), each.clone()))),
            )
        };
        match page {
            Page::Metrics => {
                let mut metrics = Metrics::of_process(env!("CARGO_PKG_VERSION"));
                clusters.values().for_each(|cluster| cluster.add_to(&mut metrics));
                Ok(metrics.to_string())
            }
            // A cluster that is down leaves the monitor ready, or nobody would scrape the metric that says so.
            Page::Readiness { .. } if awaits_listing => Err("the clusters have not been listed yet\n".into()),
            Page::Readiness { .. } => match clusters.values().find(|cluster| !cluster.has_tried) {
                Some(cluster) => Err(format!("{} has not been read yet\n", printable(&cluster.name))),
                None => Ok("ok\n".into()),
            },
            _ => Ok("ok\n".into()),
        }
    }
}

impl ClusterState {
    fn add_to(&self, metrics: &mut Metrics) {
        let cluster = [("cluster", &*self.name)];
        self.client.iter().for_each(|client| metrics.add_requests(client, &cluster));
        let help = "Whether the API server answers, and accepts the credentials.";
        metrics.add("sexton_cluster_up", help, &cluster, u8::from(self.observation.is_some()));
        let Some(observation) = &self.observation else { return };
        let help = "Objects whose deletion is stuck, by what it waits for first.";
        self.add_series(
            metrics,
            "sexton_stuck_objects",
            help,
            ["namespace", "kind", "cause", "finalizer"],
            &observation.stuck,
        );
        self.add_series(
            metrics,
            "sexton_findings",
            "Objects with another problem.",
            ["namespace", "kind", "problem"],
            &observation.findings,
        );
        let mut add = |name, help, labels: &[(&str, &str)], value: u64| {
            metrics.add(name, help, &[&cluster, labels].concat(), value)
        };
        add(
            "sexton_oldest_deletion_seconds",
            "The age of the oldest deletion.",
            &[],
            observation.oldest_deletion.as_secs(),
        );
        add("sexton_objects_indexed", "Objects that are watched.", &[], observation.objects as u64);
        let merged = observation.stuck.merged + observation.findings.merged;
        add("sexton_series_merged", "Series that were merged to stay within the limit.", &[], merged as u64);
        for kind in &observation.unsynced_kinds {
            add("sexton_kind_unsynced", "Present while a kind is not synced.", &[("kind", kind)], 1);
        }
        for api in &observation.unavailable_apis {
            add("sexton_api_unavailable", "Present while a registered API does not answer.", &[("api", api)], 1);
        }
    }

    fn add_series<const LABELS: usize>(
        &self,
        metrics: &mut Metrics,
        name: &'static str,
        help: &'static str,
        keys: [&str; LABELS],
        series: &Series<LABELS>,
    ) {
        for (values, count) in &series.counts {
            let labels = keys.into_iter().zip(values.iter().map(|value| value.as_str()));
            metrics.add(name, help, &Vec::from_iter([("cluster", &*self.name)].into_iter().chain(labels)), count);
        }
    }
}
