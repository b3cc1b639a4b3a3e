//! A cluster for one test, with an audit log of the controllers' requests.

use std::fs;

use serde_json::{Value, json};
use sexton_controllers::{Controllers, Options};
use sexton_testenv::Cluster;
use tokio::time::timeout;

use crate::{Api, ControllerManager, Kind, TIMEOUT, wait_until};

const USER: &str = "system:serviceaccount:default:sexton";

/// A cluster whose controllers the test starts. They have a user of their own, whose requests are recorded.
pub struct AuditedCluster {
    pub api: Api,
    config: kube::Config,
    pub cluster: Cluster,
}

impl AuditedCluster {
    pub async fn start() -> Self {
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

        let api = Api::without_retries(&cluster);
        api.add("default", "ServiceAccount", "sexton", json!({})).await;
        api.grant("sexton", USER, json!([])).await;
        let token = api.service_account_token("default", "sexton").await;
        let mut config = cluster.config();
        config.auth_info = serde_json::from_value(json!({"token": token})).unwrap();

        let audited = Self { api, config, cluster };
        audited.allow_all().await;
        audited
    }

    /// Starts the controllers, and returns once they have listed each kind, or failed to.
    pub async fn run(&self, configure: impl FnOnce(&mut Options)) -> Controllers {
        let mut options = Options::default();
        configure(&mut options);
        let controllers = Controllers::start(self.config.clone().into(), options).await.unwrap();
        timeout(TIMEOUT, controllers.synced()).await.expect("the controllers did not sync");
        controllers
    }

    /// Runs the controllers of kube-controller-manager that a `--controllers` value names, as the administrator.
    pub fn run_controller_manager(&self, controller: &str) -> ControllerManager {
        ControllerManager::start(&self.cluster, controller, &[])
    }

    /// The audit records of the controllers' requests so far.
    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.cluster.folder().join("audit.log")).unwrap();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub async fn allow_all(&self) {
        self.allow_groups(&["*"]).await;
        self.wait_for_access("any.example.test", true).await;
    }

    /// Leaves the controllers the groups that are served now, except this kind's.
    pub async fn forbid(&self, kind: &Kind) {
        let served = self.api.get("/apis").await.unwrap();
        let groups = served["groups"].as_array().unwrap().iter().map(|group| group["name"].as_str().unwrap());
        self.allow_groups(&groups.chain([""]).filter(|group| *group != kind.group).collect::<Vec<_>>()).await;
        self.wait_for_access(&kind.group, false).await;
    }

    async fn allow_groups(&self, groups: &[&str]) {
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
