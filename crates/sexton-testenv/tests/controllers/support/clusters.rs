//! The cluster that tests share, and clusters for those that need one to themselves.

use std::fs;

use serde_json::{Value, json};
use sexton_controllers::{Controllers, Options};
use sexton_testenv::{Cluster, Controller};
use tokio::time::timeout;

use super::upstream::Upstream;
use super::{Api, Kind, PATIENCE, wait_until};

const USER: &str = "system:serviceaccount:default:sexton";

/// A cluster with running controllers, for tests that break nothing and keep to their own namespaces and kinds.
pub(crate) async fn shared() -> Api {
    // Those of `sexton run`: the others would finish the pods and claims that these tests hold.
    let controllers = [Controller::GarbageCollector, Controller::Namespace, Controller::ResourceQuota];
    Api::new(Cluster::builder().controllers(controllers).shared().await.unwrap())
}

/// A cluster whose controllers the test starts. They have a user of their own, whose requests are recorded.
pub(crate) struct OwnCluster {
    pub(crate) api: Api,
    config: kube::Config,
    cluster: Cluster,
}

impl OwnCluster {
    pub(crate) async fn start() -> Self {
        // A request is logged on receipt, so the log has it before its effect shows.
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["ResponseStarted", "ResponseComplete"],
            "rules": [{"level": "Metadata", "users": [USER]}],
        });
        let policy_file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&policy_file, policy.to_string()).unwrap();
        let builder = Cluster::builder()
            .without_controllers()
            .api_server_flag(format!("--audit-policy-file={}", policy_file.path().display()))
            .api_server_flag("--audit-log-path=audit.log");
        let cluster = builder.start().await.unwrap();

        let (api, accounts) = (Api::new(&cluster), Kind::named("ServiceAccount"));
        let metadata = json!({"name": "sexton"});
        api.create(&accounts.collection("default"), json!({"metadata": metadata})).await;
        api.create(&Kind::named("ClusterRole").collection(""), json!({"metadata": metadata})).await;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": "sexton"},
            "subjects": [{"kind": "User", "name": USER}],
        });
        api.create(&Kind::named("ClusterRoleBinding").collection(""), binding).await;
        let issued = api.create(&format!("{}/token", accounts.path("default", "sexton")), json!({"spec": {}})).await;
        let mut config = cluster.config();
        config.auth_info = serde_json::from_value(json!({"token": issued["status"]["token"]})).unwrap();

        let own = Self { api, config, cluster };
        own.allow_all().await;
        own
    }

    /// Returns once they have listed each kind, or failed to.
    pub(crate) async fn run(&self, choose: impl FnOnce(&mut Options)) -> Controllers {
        let mut options = Options::default();
        choose(&mut options);
        let controllers = Controllers::start(self.config.clone().into(), options).await.unwrap();
        timeout(PATIENCE, controllers.synced()).await.expect("the controllers did not sync");
        controllers
    }

    /// Runs the controllers of kube-controller-manager that a `--controllers` value names, as the administrator.
    pub(crate) fn run_upstream(&self, controller: &str) -> Upstream {
        Upstream::start(&self.cluster, controller)
    }

    /// The audit records of the controllers' requests so far.
    pub(crate) fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.cluster.folder().join("audit.log")).unwrap();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) async fn allow_all(&self) {
        self.grant(&["*"]).await;
        self.wait_for_access("any.example.test", true).await;
    }

    /// Leaves the controllers the groups that are served now, except this kind's.
    pub(crate) async fn forbid(&self, kind: &Kind) {
        let served = self.api.get("/apis").await.unwrap();
        let groups = served["groups"].as_array().unwrap().iter().map(|group| group["name"].as_str().unwrap());
        self.grant(&groups.chain([""]).filter(|group| *group != kind.group).collect::<Vec<_>>()).await;
        self.wait_for_access(&kind.group, false).await;
    }

    async fn grant(&self, groups: &[&str]) {
        let rules = json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]});
        self.api.patch(&Kind::named("ClusterRole").path("", "sexton"), rules).await;
    }

    async fn wait_for_access(&self, group: &str, allowed: bool) {
        let attributes = json!({"group": group, "resource": "any", "verb": "list"});
        let review = json!({"spec": {"user": USER, "resourceAttributes": attributes}});
        wait_until("a change of role to take effect", async || {
            let reply = self.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await;
            (reply["status"]["allowed"] == allowed).then_some(()).ok_or_else(|| reply.to_string())
        })
        .await;
    }
}
