//! A cluster, a proxy before it, and `sexton run` before that.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use sexton_testenv::Cluster;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::api::Api;
use super::home::Home;
use super::proxy::Proxy;
use super::relay::{Relay, Seen};
use super::{Process, Scene, wait_until};

/// The requests of one round of the barrier: a list of each of about 60 kinds.
pub(crate) const ROUND: usize = 70;
/// The requests of a start, or of a return after an outage: a list and a watch of each kind, some of them twice.
pub(crate) const START: usize = 3 * ROUND;

/// A collector takes every test's garbage, so a cluster serves one test at a time and then waits here for the next.
static IDLE: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());
static TURNS: Semaphore = Semaphore::const_new(4);

pub(crate) struct Rig {
    pub(crate) api: Api,
    pub(crate) proxy: Proxy,
    pub(crate) relay: Arc<Relay>,
    sexton: Option<Process>,
    home: Home,
    cluster: Option<Cluster>,
    turn: Option<SemaphorePermit<'static>>,
}

impl Rig {
    /// On a cluster that other tests use before and after. Sexton is not started yet.
    pub(crate) async fn shared() -> Self {
        let turn = TURNS.acquire().await.unwrap();
        let idle = IDLE.lock().unwrap().pop();
        let cluster = match idle {
            Some(cluster) => cluster,
            None => Cluster::builder().without_controllers().start().await.unwrap(),
        };
        let mut rig = Self::on(cluster).await;
        rig.turn = Some(turn);
        rig
    }

    /// On a shared cluster, with Sexton at work.
    pub(crate) async fn running() -> Self {
        let mut rig = Self::shared().await;
        rig.start().await;
        rig.flush().await;
        rig.relay.recount();
        rig
    }

    pub(crate) async fn on(cluster: Cluster) -> Self {
        let relay = Arc::<Relay>::default();
        let proxy = Proxy::start(cluster.folder(), &[cluster.config()], relay.clone()).await;
        let api = Api(cluster.client());
        Self { api, proxy, relay, sexton: None, home: Home::new(), cluster: Some(cluster), turn: None }
    }

    /// Puts these servers behind the proxy, for the next start.
    pub(crate) async fn balance(&mut self, servers: &[kube::Config]) {
        self.proxy = Proxy::start(self.cluster().folder(), servers, self.relay.clone()).await;
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().unwrap()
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
        let mut config: Value = serde_json::from_slice(&std::fs::read(self.cluster().kubeconfig()).unwrap()).unwrap();
        config["clusters"][0]["cluster"]["server"] = format!("https://{}", self.proxy.address).into();
        self.sexton = Some(
            self.home.run(&config, &[&["--namespace-settle-time=100ms", "-v=3"], flags].concat()).watching().await,
        );
    }

    /// For what the proxy would hide, such as a GOAWAY.
    pub(crate) async fn start_without_proxy(&mut self) {
        let config = serde_json::from_slice(&std::fs::read(self.cluster().kubeconfig()).unwrap()).unwrap();
        self.sexton = Some(self.home.run(&config, &["-v=3"]).watching().await);
    }

    /// Sends SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.sexton = None;
    }

    pub(crate) async fn until_seen(&self, what: &str, matches: impl Fn(&Seen) -> bool) {
        wait_until(what, async || self.relay.count(&matches) > 0).await;
    }

    /// Waits until Sexton has acted on later events of the scenes' kinds, and so has had all earlier ones.
    pub(crate) async fn flush(&self) {
        let canary = Scene::canary(&self.api).await;
        canary.act().await;
        canary.until_settled().await;
    }

    /// The message of an Event about an object, once there is one.
    pub(crate) async fn event(&self, name: &str, reason: &str) -> String {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}");
        let message = async || self.api.get(&path).await.unwrap()["items"][0]["message"].as_str().map(String::from);
        wait_until(&format!("{name} has the Event {reason}"), async || message().await.is_some()).await;
        message().await.unwrap()
    }

    /// Each scene must reach its end and stay there, at no more than `most` requests since the case began.
    pub(crate) async fn converge(&self, scenes: &[&Scene], most: usize) {
        for scene in scenes {
            scene.until_settled().await;
        }
        self.flush().await;
        for scene in scenes {
            scene.assert_no_loss().await;
            assert_eq!(scene.unsettled().await, None);
        }
        let seen = self.relay.seen();
        let mut counts = BTreeMap::<_, usize>::new();
        seen.iter().for_each(|each| *counts.entry((&each.verb, &each.path)).or_default() += 1);
        println!("{} requests, of at most {most}", seen.len());
        assert!(seen.len() <= most, "too many requests: {counts:?}");
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.kill();
        // A test that failed may have left work undone.
        if self.turn.is_some() && !std::thread::panicking() {
            IDLE.lock().unwrap().extend(self.cluster.take());
        }
    }
}
