//! Replicas that compete for a Lease.

use rustix::process::Signal;
use serde_json::{Value, json};
use sexton_e2e::{Canary, Home, PooledCluster, Process, TcpProxy, wait_until};

use crate::SEXTON;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// Lease duration, renew deadline and retry period.
type Timings = [&'static str; 3];

/// Neither an expiry nor a retry comes within a test.
const VERY_LONG: Timings = ["3h", "2h", "1h"];
const SHORT: Timings = ["3s", "2s", "200ms"];

struct Election {
    cluster: PooledCluster,
    home: Home,
    lease: &'static str,
}

impl Election {
    async fn new(lease: &'static str) -> Self {
        Self { cluster: PooledCluster::acquire().await, home: Home::new(SEXTON), lease }
    }

    /// Each replica has a kubeconfig file of its own.
    fn start_replica(
        &self,
        file: &str,
        kubeconfig: Value,
        [duration, deadline, retry]: Timings,
        controllers: &str,
    ) -> Process {
        self.home.write(file, kubeconfig.to_string());
        let mut command = self.home.sexton(&["--kubeconfig", file, "--controllers", controllers, "--leader-elect"]);
        command.args(["--leader-elect-resource-namespace=default", "--leader-elect-resource-name", self.lease]);
        command.args(["--leader-elect-lease-duration", duration, "--leader-elect-renew-deadline", deadline]);
        Process::spawn(command.args(["--leader-elect-retry-period", retry]))
    }

    async fn leader(&self, kubeconfig: Value, timings: Timings) -> Process {
        let mut leader = self.start_replica("leader", kubeconfig, timings, "*").watching().await;
        leader.until_metric("sexton_leader", |leads| leads == 1.0).await;
        leader
    }

    async fn standby(&self, controllers: &str) -> Process {
        let mut standby =
            self.start_replica("standby", self.cluster.admin_config(), VERY_LONG, controllers).watching().await;
        standby.logged("standing by").await;
        standby
    }

    fn path(&self) -> String {
        format!("{LEASES}/{}", self.lease)
    }

    async fn lease(&self) -> Value {
        self.cluster.api.get(&self.path()).await.unwrap()
    }

    /// Makes `leader` lose the Lease to a rival that collects no garbage, so that only `leader` could take a canary.
    async fn lose_lease(&self, mut leader: Process, isolate: impl FnOnce(&Process), recover: impl FnOnce(&Process)) {
        let mut rival = self.standby("resourcequota").await;
        isolate(&leader);
        rival.until_metric("sexton_leader", |leads| leads == 1.0).await;
        let (canary, taken) = (Canary::create(&self.cluster).await, self.lease().await);
        recover(&leader);

        leader.logged("lost the Lease").await;
        leader.until_metric(r#"sexton_kinds{state="failed"}"#, |count| count == 0.0).await;
        // Rounds of the election are its chances to misbehave.
        let reads = r#"sexton_requests_total{verb="GET",code="200"}"#;
        let before = leader.metric(reads).await;
        leader.until_metric(reads, |count| count >= before + 5.0).await;
        assert_eq!(leader.metric("sexton_leader").await, 0.0);
        assert_eq!(canary.current().await.as_ref(), Some(&canary.object));
        assert_eq!(self.lease().await, taken);

        rival.stop().await;
        canary.collected().await;
        leader.until_metric("sexton_leader", |leads| leads == 1.0).await;
    }
}

#[tokio::test]
async fn sigterm_hands_the_lease_to_a_warm_standby() {
    let election = Election::new("handover").await;
    let mut leader = election.leader(election.cluster.admin_config(), VERY_LONG).await;
    let mut standby = election.standby("*").await;
    let first = election.lease().await;
    election.cluster.cascade().await;
    assert_eq!(standby.page("/readyz").await.0, 200);
    assert_eq!((standby.metric("sexton_leader").await, standby.metric("sexton_deletions_total").await), (0.0, 0.0));

    leader.stop().await;
    election.cluster.cascade().await;
    let second = election.lease().await;
    assert_ne!(second["spec"]["holderIdentity"], first["spec"]["holderIdentity"]);
    assert_eq!(second["spec"]["leaseTransitions"], 1);
    standby.stop().await;
    assert_eq!(election.lease().await["spec"]["holderIdentity"], "");
}

#[tokio::test]
async fn a_release_just_before_the_standby_watches_is_noticed() {
    let election = Election::new("early").await;
    let mut leader = election.leader(election.cluster.admin_config(), VERY_LONG).await;
    // Requests have the first connection, so only watches are held up.
    let proxy = TcpProxy::to(&election.cluster.config().cluster_url).await;
    proxy.admit_only(1);
    let mut standby =
        election.start_replica("standby", proxy.in_front_of(election.cluster.admin_config()), VERY_LONG, "*");
    standby.logged("standing by").await;
    leader.stop().await;
    // The server may start a watch from its cache, which must show the release by then.
    let cached = format!("{}?resourceVersion=0", election.path());
    let released = async || election.cluster.api.get(&cached).await.unwrap()["spec"]["holderIdentity"] == "";
    wait_until("the release is cached", released).await;
    proxy.restore();
    election.cluster.cascade().await;
}

#[tokio::test]
async fn a_killed_leader_is_replaced_and_labels_on_the_lease_survive() {
    let election = Election::new("killed").await;
    election.cluster.api.create(LEASES, json!({"metadata": {"name": election.lease, "labels": {"before": "a"}}})).await;
    let leader = election.leader(election.cluster.admin_config(), SHORT).await;
    election.cluster.api.patch(&election.path(), json!({"metadata": {"labels": {"during": "b"}}})).await;
    let labelled = election.lease().await["spec"].take();
    wait_until("it is renewed", async || election.lease().await["spec"]["renewTime"] != labelled["renewTime"]).await;

    let mut standby = election.standby("*").await;
    drop(leader);
    election.cluster.cascade().await;
    assert_ne!(election.lease().await["spec"]["holderIdentity"], labelled["holderIdentity"]);
    standby.stop().await;
    assert_eq!(election.lease().await["metadata"]["labels"], json!({"before": "a", "during": "b"}));
}

#[tokio::test]
async fn a_frozen_leader_stands_by_and_can_lead_again() {
    let election = Election::new("frozen").await;
    let leader = election.leader(election.cluster.admin_config(), SHORT).await;
    election.lose_lease(leader, |leader| leader.signal(Signal::STOP), |leader| leader.signal(Signal::CONT)).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stands_by_and_can_lead_again() {
    let election = Election::new("cut-off").await;
    let proxy = TcpProxy::to(&election.cluster.config().cluster_url).await;
    let leader = election.leader(proxy.in_front_of(election.cluster.admin_config()), SHORT).await;
    election.lose_lease(leader, |_| proxy.cut(), |_| proxy.restore()).await;
}
