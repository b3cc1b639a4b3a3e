//! `sexton run`, connected to a cluster through a proxy that injects faults.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use sexton_e2e::fault_proxy::{FaultProxy, Injector, Recorded};
use sexton_e2e::{Api, Home, Kind, PooledCluster, Process, wait_until};
use sexton_testenv::Cluster;

use crate::SEXTON;
use crate::workload::Workload;

/// The requests of one round of the barrier: a list of each of about 60 kinds.
pub(crate) const ROUND: usize = 70;
/// The requests of a start, or of a return after an outage: a list and a watch of each kind, some of them twice.
pub(crate) const START: usize = 3 * ROUND;

pub(crate) struct Fixture {
    pub(crate) api: Api,
    pub(crate) proxy: FaultProxy,
    pub(crate) injector: Arc<Injector>,
    sexton: Option<Process>,
    home: Home,
    /// After `sexton`, so that the process is killed before the next test gets the cluster.
    pub(crate) cluster: PooledCluster,
}

impl Fixture {
    /// On a cluster that other tests use before and after. Sexton is not started yet.
    pub(crate) async fn shared() -> Self {
        Self::new(PooledCluster::acquire().await).await
    }

    /// On a shared cluster, with Sexton at work.
    pub(crate) async fn running() -> Self {
        let mut fixture = Self::shared().await;
        fixture.start().await;
        fixture.flush().await;
        fixture.injector.reset_log();
        fixture
    }

    pub(crate) async fn on(cluster: Cluster) -> Self {
        Self::new(PooledCluster::dedicated(cluster)).await
    }

    async fn new(cluster: PooledCluster) -> Self {
        let injector = Arc::<Injector>::default();
        let proxy = FaultProxy::start(cluster.folder(), &[cluster.config()], injector.clone()).await;
        let api = cluster.api.clone();
        Self { api, proxy, injector, sexton: None, home: Home::new(SEXTON), cluster }
    }

    /// Puts these servers behind the proxy, for the next start.
    pub(crate) async fn balance(&mut self, servers: &[kube::Config]) {
        self.proxy = FaultProxy::start(self.cluster.folder(), servers, self.injector.clone()).await;
    }

    pub(crate) fn sexton(&mut self) -> &mut Process {
        self.sexton.as_mut().unwrap()
    }

    /// Starts Sexton, after a SIGKILL to the one that runs.
    pub(crate) async fn start(&mut self) {
        self.start_with(&[]).await;
    }

    pub(crate) async fn start_with(&mut self, flags: &[&str]) {
        self.kill();
        let mut config = self.cluster.admin_config();
        config["clusters"][0]["cluster"]["server"] = format!("https://{}", self.proxy.address).into();
        self.sexton = Some(
            self.home.run(&config, &[&["--namespace-settle-time=100ms", "-v=3"], flags].concat()).watching().await,
        );
    }

    /// For what the proxy would hide, such as a GOAWAY.
    pub(crate) async fn start_without_proxy(&mut self) {
        self.sexton = Some(self.home.run(&self.cluster.admin_config(), &["-v=3"]).watching().await);
    }

    /// Sends SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.sexton = None;
    }

    pub(crate) async fn wait_for_request(&self, what: &str, matches: impl Fn(&Recorded) -> bool) {
        wait_until(what, async || self.injector.count(&matches) > 0).await;
    }

    /// Waits until Sexton has acted on later events of the workloads' kinds, and so has had all earlier ones.
    pub(crate) async fn flush(&self) {
        let canary = Workload::canary(&self.api).await;
        canary.act().await;
        canary.until_settled().await;
    }

    /// Creates the CRD of a kind `Widget`, and gives its path once it is established.
    pub(crate) async fn define_widget(&self, group: &str) -> String {
        let kind = Kind::in_group(group, "Widget");
        self.api.create_crd(&kind).await;
        let is_established = |crd: &Value| crd["status"].to_string().contains("InitialNamesAccepted");
        self.api.wait_for_object(&kind.crd_path(), "is established", is_established).await;
        kind.crd_path()
    }

    /// The message of an Event about an object, once there is one.
    pub(crate) async fn event(&self, name: &str, reason: &str) -> String {
        self.api.wait_for_event(reason, &format!("involvedObject.name={name}")).await
    }

    /// Each workload must reach its end and stay there, at no more than `most` requests since the case began.
    pub(crate) async fn converge(&self, workloads: &[&Workload], most: usize) {
        for workload in workloads {
            workload.until_settled().await;
        }
        self.flush().await;
        for workload in workloads {
            workload.assert_no_loss().await;
            assert_eq!(workload.unsettled().await, None);
        }
        let seen = self.injector.requests();
        let mut counts = BTreeMap::<_, usize>::new();
        seen.iter().for_each(|each| *counts.entry((&each.verb, &each.path)).or_default() += 1);
        println!("{} requests, of at most {most}", seen.len());
        assert!(seen.len() <= most, "too many requests: {counts:?}");
    }
}
