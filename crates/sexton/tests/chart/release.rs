//! The chart's objects, and processes that stand in for its pods.

use serde_json::{Value, json};
use sexton_e2e::items;
use sexton_e2e::{Home, Process, kubeconfig_of, wait_until, with_user};

use crate::SEXTON;
use crate::fixture::{Fixture, NAMESPACE, outcome};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

pub(crate) async fn render(values: &Value) -> Result<String, String> {
    let home = Home::new(SEXTON);
    home.write("values.json", values.to_string());
    let mut helm = home.command(sexton_testenv::helm().await.unwrap());
    helm.args(["template", "sexton", CHART, "--namespace", NAMESPACE, "--values=values.json"]);
    outcome(helm.output().unwrap())
}

/// The objects as the server stores them.
pub(crate) struct Release(Vec<Value>);

impl Release {
    pub(crate) async fn install(fixture: &Fixture, values: Value) -> Self {
        Self(fixture.apply(&render(&values).await.unwrap()).unwrap())
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub(crate) fn names(&self, kind: &str) -> Vec<&str> {
        self.all(kind).map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
    }

    pub(crate) fn object(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).find(|object| object["metadata"]["name"] == name).unwrap()
    }

    pub(crate) fn args(&self, deployment: &str) -> Vec<&str> {
        let container = &self.object("Deployment", deployment)["spec"]["template"]["spec"]["containers"][0];
        items(&container["args"]).filter_map(Value::as_str).collect()
    }

    /// One ready replica of each Deployment.
    pub(crate) async fn start(&self, fixture: &Fixture) -> Vec<Replica> {
        self.start_with(fixture, &[]).await
    }

    /// The same with flags that override the chart's.
    pub(crate) async fn start_with(&self, fixture: &Fixture, flags: &[String]) -> Vec<Replica> {
        futures::future::join_all(self.all("Deployment").map(|deployment| Replica::start(fixture, deployment, flags)))
            .await
    }
}

pub(crate) struct Replica {
    pub(crate) deployment: String,
    pub(crate) process: Process,
    _home: Home,
}

impl Replica {
    async fn start(fixture: &Fixture, deployment: &Value, flags: &[String]) -> Self {
        let pod = &deployment["spec"]["template"]["spec"];
        let (account, container) = (pod["serviceAccountName"].as_str().unwrap(), &pod["containers"][0]);
        let is_bound = async || {
            fixture.allows(account, "list pods").await
                || fixture.allows(account, "delete leases.coordination.k8s.io").await
        };
        wait_until("the binding takes effect", is_bound).await;
        let user = json!({"token": fixture.api.service_account_token(NAMESPACE, account).await});
        let home = Home::new(SEXTON);
        home.write("config", with_user(kubeconfig_of(&fixture.cluster), user).to_string());

        let args: Vec<_> = items(&container["args"]).map(|arg| arg.as_str().unwrap()).collect();
        assert!(args.contains(&&*format!("--http-address=:{}", container["ports"][0]["containerPort"])), "{args:?}");
        let mut command = home.command(SEXTON);
        let mut process =
            Process::spawn(command.args(args).args(["--http-address=127.0.0.1:0", "--kubeconfig=config"]).args(flags));
        for probe in ["livenessProbe", "readinessProbe"] {
            let path = container[probe]["httpGet"]["path"].as_str().unwrap();
            wait_until(&format!("the {probe} passes"), async || process.page(path).await.0 == 200).await;
        }
        Self { deployment: deployment["metadata"]["name"].as_str().unwrap().into(), process, _home: home }
    }

    async fn metrics(&mut self) -> String {
        self.process.page("/metrics").await.1
    }

    pub(crate) async fn leads(&mut self) -> bool {
        self.metrics().await.lines().any(|line| line == "sexton_leader 1")
    }

    pub(crate) async fn assert_never_refused(&mut self) {
        let metrics = self.metrics().await;
        assert!(metrics.contains(r#"code="200""#) && !metrics.contains(r#"code="403""#), "{metrics}");
    }
}
