//! Replicas that compete for a Lease.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Canary, Home, Process, Proxy, Shared, wait_until};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// Lease duration, renew deadline and retry period.
type Timings = [&'static str; 3];

/// Neither an expiry nor a retry comes within a test.
const GLACIAL: Timings = ["3h", "2h", "1h"];
const BRIEF: Timings = ["3s", "2s", "200ms"];

struct Contest {
    shared: Shared,
    home: Home,
    lease: &'static str,
}

impl Contest {
    async fn new(lease: &'static str) -> Self {
        Self { shared: Shared::turn().await, home: Home::new(), lease }
    }

    /// Each replica has a kubeconfig file of its own.
    fn enter(&self, file: &str, kubeconfig: Value, [duration, deadline, retry]: Timings, controllers: &str) -> Process {
        self.home.write(file, kubeconfig.to_string());
        let mut command = self.home.sexton(&["--kubeconfig", file, "--controllers", controllers, "--leader-elect"]);
        command.args(["--leader-elect-resource-namespace=default", "--leader-elect-resource-name", self.lease]);
        command.args(["--leader-elect-lease-duration", duration, "--leader-elect-renew-deadline", deadline]);
        Process::spawn(command.args(["--leader-elect-retry-period", retry]))
    }

    async fn leader(&self, kubeconfig: Value, timings: Timings) -> Process {
        let mut leader = self.enter("leader", kubeconfig, timings, "*").watching().await;
        leader.until_metric("sexton_leader", |leads| leads == 1.0).await;
        leader
    }

    async fn standby(&self, controllers: &str) -> Process {
        let mut standby = self.enter("standby", self.shared.kubeconfig(), GLACIAL, controllers).watching().await;
        standby.logged("standing by").await;
        standby
    }

    fn path(&self) -> String {
        format!("{LEASES}/{}", self.lease)
    }

    async fn lease(&self) -> Value {
        self.shared.get(&self.path()).await.unwrap()
    }

    /// Makes `leader` lose the Lease to a rival that collects no garbage, so that only `leader` could take a canary.
    async fn depose(&self, mut leader: Process, hinder: impl FnOnce(&Process), relent: impl FnOnce(&Process)) {
        let mut rival = self.standby("resourcequota").await;
        hinder(&leader);
        rival.until_metric("sexton_leader", |leads| leads == 1.0).await;
        let (canary, taken) = (Canary::release(&self.shared.client).await, self.lease().await);
        relent(&leader);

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
    let contest = Contest::new("handover").await;
    let mut leader = contest.leader(contest.shared.kubeconfig(), GLACIAL).await;
    let mut standby = contest.standby("*").await;
    let first = contest.lease().await;
    contest.shared.cascade().await;
    assert_eq!(standby.page("/readyz").await.0, 200);
    assert_eq!((standby.metric("sexton_leader").await, standby.metric("sexton_deletions_total").await), (0.0, 0.0));

    leader.stop().await;
    contest.shared.cascade().await;
    let second = contest.lease().await;
    assert_ne!(second["spec"]["holderIdentity"], first["spec"]["holderIdentity"]);
    assert_eq!(second["spec"]["leaseTransitions"], 1);
    standby.stop().await;
    assert_eq!(contest.lease().await["spec"]["holderIdentity"], "");
}

#[tokio::test]
async fn a_release_just_before_the_standby_watches_is_noticed() {
    let contest = Contest::new("early").await;
    let mut leader = contest.leader(contest.shared.kubeconfig(), GLACIAL).await;
    // Requests have the first connection, so only watches are held up.
    let proxy = Proxy::to(&contest.shared.cluster.config().cluster_url).await;
    proxy.admit_only(1);
    let mut standby = contest.enter("standby", proxy.in_front_of(contest.shared.kubeconfig()), GLACIAL, "*");
    standby.logged("standing by").await;
    leader.stop().await;
    // The server may start a watch from its cache, which must show the release by then.
    let cached = format!("{}?resourceVersion=0", contest.path());
    let released = async || contest.shared.get(&cached).await.unwrap()["spec"]["holderIdentity"] == "";
    wait_until("the release is cached", released).await;
    proxy.restore();
    contest.shared.cascade().await;
}

#[tokio::test]
async fn a_killed_leader_is_replaced_and_labels_on_the_lease_survive() {
    let contest = Contest::new("killed").await;
    contest.shared.post(LEASES, json!({"metadata": {"name": contest.lease, "labels": {"before": "a"}}})).await;
    let leader = contest.leader(contest.shared.kubeconfig(), BRIEF).await;
    contest.shared.patch(&contest.path(), json!({"metadata": {"labels": {"during": "b"}}})).await;
    let labelled = contest.lease().await["spec"].take();
    wait_until("it is renewed", async || contest.lease().await["spec"]["renewTime"] != labelled["renewTime"]).await;

    let mut standby = contest.standby("*").await;
    drop(leader);
    contest.shared.cascade().await;
    assert_ne!(contest.lease().await["spec"]["holderIdentity"], labelled["holderIdentity"]);
    standby.stop().await;
    assert_eq!(contest.lease().await["metadata"]["labels"], json!({"before": "a", "during": "b"}));
}

#[tokio::test]
async fn a_frozen_leader_stands_by_and_can_lead_again() {
    let contest = Contest::new("frozen").await;
    let leader = contest.leader(contest.shared.kubeconfig(), BRIEF).await;
    contest.depose(leader, |leader| leader.signal(Signal::STOP), |leader| leader.signal(Signal::CONT)).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stands_by_and_can_lead_again() {
    let contest = Contest::new("cut-off").await;
    let proxy = Proxy::to(&contest.shared.cluster.config().cluster_url).await;
    let leader = contest.leader(proxy.in_front_of(contest.shared.kubeconfig()), BRIEF).await;
    contest.depose(leader, |_| proxy.cut(), |_| proxy.restore()).await;
}
