//! One seed: users at work while the controllers crash and restart, and then a time of rest.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use sexton_cloud::cluster::Cluster;
use sexton_cloud::decide::node::NodeInfo;
use sexton_cloud::decide::service::Planner;
use sexton_cloud::decide::{OwnerIdentity, from_json};
use sexton_cloud::run::{Controllers, Status};
use sexton_cloud::sweep::{self, Deleter};
use tokio::time::{Instant, sleep};

use crate::Model;
use crate::api_server::{CLAIMS, NODES, SERVICES, VOLUMES, is_deleted, name_of};
use crate::cloud::{SimulatedCloud, VOLUME};
use crate::faults::{Faults, Tally};
use crate::oracle::{CLUSTER_UID, handle};

const PERIOD: Duration = Duration::from_secs(600);
const ACTIONS: usize = 25;

pub(crate) async fn run<M: Model>(seed: u64) -> Result<Tally, String> {
    // The jitter of each backoff comes from this generator.
    fastrand::seed(seed);
    let faults = Rc::new(Faults::new(seed));
    let world = World { cloud: SimulatedCloud::<M>::new(faults.clone()), faults: &faults };
    world.set_up();
    let users = async {
        for _ in 0..ACTIONS {
            world.act();
            let longest = [1, 1, 10, 60, 400][faults.below(5)];
            world.pass(faults.up_to(Duration::from_secs(longest))).await;
        }
        faults.rate.set(0);
        world.pass(2 * PERIOD).await;
        // A disk that shows only after both its claim and the process have gone is left to a user.
        if M::IS_EVENTUALLY_CONSISTENT {
            world.sweep_by_hand().await;
        }
    };
    tokio::select! {
        biased;
        () = users => {}
        () = world.keep_restarting() => {}
    }
    let nodes = world.cloud.api.all(NODES).into_iter().map(|node| NodeInfo::from(&from_json::<Node>(node, json!({}))));
    let targets: BTreeSet<String> = nodes.filter_map(|node| M::Planner::target(&node)).collect();
    world.cloud.oracle.check_rest(&world.cloud, &targets);
    let violation = world.cloud.oracle.violations.take().into_iter().next();
    violation.map_or(Ok(faults.tally.take()), Err)
}

struct World<'a, M: Model> {
    cloud: SimulatedCloud<M>,
    faults: &'a Faults,
}

impl<M: Model> World<'_, M> {
    fn set_up(&self) {
        let api = &self.cloud.api;
        api.patch("namespaces", "kube-system", &json!({"metadata": {"uid": CLUSTER_UID}}));
        for policy in ["Delete", "Retain"] {
            let class = json!({"provisioner": M::PROFILE.storage.provisioner, "reclaimPolicy": policy});
            api.patch("storageclasses", policy, &class);
        }
        self.add_node(0);
        // A namesake cluster's disk, and a restored one with this cluster's marks. Neither has a claim here.
        let disks = &mut self.cloud.disks.borrow_mut();
        for (cluster_uid, is_borrowed) in [("namesake", false), (CLUSTER_UID, true)] {
            disks.caller = OwnerIdentity { cluster_uid: cluster_uid.into(), uid: "gone".into(), ..Default::default() };
            disks.create(VOLUME, "Delete".into()).is_borrowed = is_borrowed;
        }
    }

    fn add_node(&self, number: usize) {
        let node = json!({
            "metadata": {"labels": {M::PROFILE.storage.zone_keys[0]: "zone"}},
            "spec": {"providerID": M::provider_id(&number.to_string())},
            "status": {"addresses": [{"type": "InternalIP", "address": format!("10.0.0.{number}")}]},
        });
        self.cloud.api.patch(NODES, &format!("node-{number}"), &node);
    }

    async fn identify(&self) -> Cluster {
        loop {
            if let Ok(cluster) = Cluster::identify(self.cloud.api.clone(), M::PROFILE).await {
                return cluster;
            }
        }
    }

    /// A crash drops the controllers, and with them all that they remember.
    async fn keep_restarting(&self) {
        loop {
            let process = async {
                let (cloud, cluster, status, planner) =
                    (&self.cloud, &self.identify().await, &Status::default(), M::planner());
                let controllers = Controllers {
                    cloud,
                    cluster,
                    status,
                    planner: Some(&planner),
                    volumes: true,
                    sweeps: true,
                    period: PERIOD,
                };
                let by_hand = async {
                    // Even without a minimum age, a sweep beside the controllers must harm nothing.
                    sleep(self.faults.up_to(PERIOD)).await;
                    self.sweep_by_hand().await;
                };
                futures::future::join(controllers.run(&*cloud.api), by_hand).await;
            };
            tokio::select! {
                biased;
                () = self.faults.crash.notified() => {}
                () = process => return,
            }
            sleep(self.faults.up_to(Duration::from_secs(20))).await;
        }
    }

    async fn sweep_by_hand(&self) {
        let (cloud, cluster) = (&self.cloud, &self.identify().await);
        if let Ok(mut survey) = sweep::find_all(cloud, cluster, Duration::ZERO).await {
            let retry_for = Duration::from_secs(30);
            Deleter { cloud, cluster: Some(cluster), delete_volumes: true, retry_for }.apply(&mut survey).await;
        }
    }

    /// Lets time pass, in which the binder works.
    async fn pass(&self, time: Duration) {
        let (end, mut pause) = (Instant::now() + time, Duration::from_secs(1));
        while Instant::now() < end {
            sleep(pause.min(end - Instant::now())).await;
            pause = pause.mul_f64(1.5);
            self.bind();
        }
    }

    fn bind(&self) {
        let api = &self.cloud.api;
        for volume in api.all(VOLUMES) {
            let (name, reference) = (name_of(&volume), &volume["spec"]["claimRef"]);
            let claim = api.get(CLAIMS, reference["name"].as_str().unwrap());
            let claim = claim.filter(|claim| claim["metadata"]["uid"] == reference["uid"]);
            if let Some(claim) = claim.as_ref().filter(|claim| claim["spec"]["volumeName"].is_null()) {
                api.patch(CLAIMS, name_of(claim), &json!({"spec": {"volumeName": name}}));
            }
            let phase = if claim.is_some() { "Bound" } else { "Released" };
            if volume["status"]["phase"] != phase {
                api.patch(VOLUMES, name, &json!({"status": {"phase": phase}}));
            }
            if volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain" {
                self.cloud.oracle.retained.borrow_mut().insert(handle(&volume).into());
            }
        }
    }

    fn act(&self) {
        let (api, name) = (&self.cloud.api, &format!("object-{}", self.faults.below(3)));
        match (self.faults.below(10), self.faults.below(4)) {
            (0..5, _) => self.act_on_service(name),
            (5..9, _) => self.act_on_claim(name),
            (_, number) if number > 0 && api.get(NODES, &format!("node-{number}")).is_some() => {
                api.delete(NODES, &format!("node-{number}"));
            }
            (_, number) => self.add_node(number),
        }
    }

    fn act_on_service(&self, name: &str) {
        let (api, below) = (&self.cloud.api, |limit| self.faults.below(limit));
        let service = match (api.get(SERVICES, name), below(8)) {
            (Some(service), choice) if is_deleted(&service) && choice > 0 => return,
            (Some(service), 0) => {
                // A forced deletion.
                api.delete(SERVICES, name);
                if api.get(SERVICES, name).is_some() {
                    api.patch(SERVICES, name, &json!({"metadata": {"finalizers": null}}));
                }
                service
            }
            (Some(_), 1..4) => api.delete(SERVICES, name),
            (Some(_), 4) => {
                let spec = json!({"type": "ClusterIP", "loadBalancerClass": null});
                api.patch(SERVICES, name, &json!({"spec": spec, "status": null}))
            }
            _ => {
                let ports = [80, 443].map(|port| json!({"port": port, "nodePort": 30000 + port + below(2)}));
                let ranges = [Value::Null, json!(["10.0.0.0/8"])][below(2)].clone();
                let spec = json!({
                    "type": "LoadBalancer", "loadBalancerClass": M::PROFILE.load_balancer_class,
                    "ports": ports[..=below(2)], "loadBalancerSourceRanges": ranges,
                });
                let annotations = M::annotations().swap_remove(below(M::annotations().len()));
                api.patch(SERVICES, name, &json!({"metadata": {"annotations": null}}));
                api.patch(SERVICES, name, &json!({"metadata": {"annotations": annotations}, "spec": spec}))
            }
        };
        self.cloud
            .oracle
            .edits
            .borrow_mut()
            .insert(service["metadata"]["uid"].as_str().unwrap().into(), Instant::now());
    }

    fn act_on_claim(&self, name: &str) {
        let (api, below) = (&self.cloud.api, |limit| self.faults.below(limit));
        let Some(claim) = api.get(CLAIMS, name) else {
            let annotations = json!({"volume.kubernetes.io/storage-provisioner": M::PROFILE.storage.provisioner});
            let (class, resources) =
                (["Delete", "Delete", "Retain"][below(3)], json!({"requests": {"storage": "1Gi"}}));
            let spec = json!({"storageClassName": class, "resources": resources});
            return drop(api.patch(CLAIMS, name, &json!({"metadata": {"annotations": annotations}, "spec": spec})));
        };
        if let Some(volume) = claim["spec"]["volumeName"].as_str().filter(|_| !is_deleted(&claim)) {
            if below(4) == 0 {
                api.patch(VOLUMES, volume, &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
                self.bind();
            }
            if below(3) == 0 {
                api.delete(VOLUMES, volume);
            }
        }
        api.delete(CLAIMS, name);
    }
}
