//! A cluster's options, and its start-up sequence.

use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::Value;

use crate::api::Api;
use crate::api_server::{self, Launcher};
use crate::binaries::{Binaries, BinaryOptions, controller_manager_beside};
use crate::choice::Choice;
use crate::controllers::{ControllerThread, Plan};
use crate::sandbox::Sandbox;
use crate::{Cluster, Controller, Result, Webhooks, crd, etcd, node, roles, webhooks, workloads};

/// Describes a [`Cluster`]. Made by [`Cluster::builder`].
#[derive(Clone, Debug, Default)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct Builder {
    pub(crate) binaries: BinaryOptions,
    pub(crate) crd_paths: Vec<PathBuf>,
    pub(crate) crds: Vec<Value>,
    pub(crate) controllers: Choice,
    webhook_paths: Vec<PathBuf>,
    webhooks: Vec<Value>,
    webhook_port: Option<u16>,
    api_server_flags: Vec<String>,
    feature_gates: Vec<String>,
    pub(crate) workloads: bool,
    pub(crate) simulates_node: bool,
    log_folder: Option<PathBuf>,
}

impl Builder {
    /// Installs the CRDs in a YAML or JSON file, or in the `.yaml`, `.yml` and `.json` files directly in a folder.
    ///
    /// Other objects are skipped, but a path without any CRD is an error. A conversion webhook that names a Service
    /// is pointed at [`Cluster::webhooks`].
    pub fn crd_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.crd_paths.push(path.into());
        self
    }

    /// Installs the CRD of a type that derives `CustomResource`.
    pub fn crd_of<K: kube::CustomResourceExt>(self) -> Self {
        self.crd(&K::crd())
    }

    /// Installs a CustomResourceDefinition, given as a typed object or as JSON.
    pub fn crd(mut self, definition: &impl serde::Serialize) -> Self {
        // What cannot be serialized is reported by `start`, as not being a CRD.
        self.crds.push(serde_json::to_value(definition).unwrap_or_default());
        self
    }

    /// Installs the validating and mutating webhook configurations in a file or a folder. Each webhook that names a
    /// Service is pointed at [`Cluster::webhooks`], with the Service's path.
    pub fn webhook_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.webhook_paths.push(path.into());
        self
    }

    /// As [`webhook_path`](Self::webhook_path), for a configuration given as a typed object or as JSON.
    pub fn webhook(mut self, configuration: &impl serde::Serialize) -> Self {
        self.webhooks.push(serde_json::to_value(configuration).unwrap_or_default());
        self
    }

    /// Expects the webhooks on this port of 127.0.0.1, and not on a free one.
    pub fn webhook_port(mut self, port: u16) -> Self {
        self.webhook_port = Some(port);
        self
    }

    /// Passes a flag, such as `--runtime-config=api/all=true`, to kube-apiserver after the cluster's own.
    ///
    /// The server runs in [`Cluster::folder`], so a path to any other place must be absolute.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Sets a feature gate of kube-apiserver, and of kube-controller-manager if it runs.
    pub fn feature_gate(mut self, name: &str, enabled: bool) -> Self {
        self.feature_gates.push(format!("--feature-gates={name}={enabled}"));
        self
    }

    /// Runs only these of Sexton's controllers.
    pub fn controllers(self, chosen: impl IntoIterator<Item = Controller>) -> Self {
        self.controllers_named(&chosen.into_iter().map(Controller::name).collect::<Vec<_>>())
    }

    /// The same, by the names in the registry.
    #[doc(hidden)]
    pub fn controllers_named(mut self, names: &[&str]) -> Self {
        self.controllers = Choice::only(names);
        self
    }

    /// Turns one controller on.
    pub fn with(mut self, controller: Controller) -> Self {
        self.controllers.turn_on(controller);
        self
    }

    /// Turns one controller off.
    pub fn without(mut self, controller: Controller) -> Self {
        self.controllers.turn_off(controller);
        self
    }

    /// Runs none of Sexton's controllers, as in envtest.
    pub fn without_controllers(self) -> Self {
        self.controllers([])
    }

    /// Also runs the real kube-controller-manager, without the controllers that Sexton has, so that Deployments and
    /// Jobs make pods. They stay Pending without [`simulate_node`](Self::simulate_node).
    pub fn workloads(mut self) -> Self {
        self.workloads = true;
        self
    }

    /// Adds a node that binds pods and claims, and reports pods as running and ready. No container runs.
    ///
    /// A pod's annotation `sexton/outcome` can be `run`, `unready`, `succeed` or `fail`. `sexton/start-delay`,
    /// `sexton/run-time` and `sexton/stop-delay` take a duration such as `2s`.
    pub fn simulate_node(mut self) -> Self {
        self.simulates_node = true;
        self
    }

    /// Writes the servers' logs to a new subfolder of `folder`, where they outlast the cluster.
    pub fn keep_logs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.log_folder = Some(folder.into());
        self
    }

    pub(crate) fn asks_only_for_crds(&self) -> bool {
        let rest = Self { crd_paths: Vec::new(), crds: Vec::new(), ..self.clone() };
        format!("{rest:?}") == format!("{:?}", Self::default())
    }

    /// Starts the cluster. On return the API server is ready, the CRDs are served, the webhook configurations are in
    /// force and the controllers are running.
    ///
    /// A start that fails or is cancelled leaves nothing behind.
    pub async fn start(self) -> Result<Cluster> {
        // Check the input before anything slow happens.
        api_server::check_flags(&self.api_server_flags)?;
        let mut crds = crd::read(&self.crd_paths, &self.crds)?;
        let configurations = webhooks::read(&self.webhook_paths, &self.webhooks)?;
        let binaries = Binaries::locate(&self.binaries).await?;
        let manager_program = self.workloads.then(|| controller_manager_beside(&binaries.api_server)).transpose()?;

        let mut cluster = self.launch(binaries).await?;
        let (api, api_server) = (Api::new(&cluster.config())?, cluster.api_server.0.clone());
        let credentials = |user| cluster.launcher.authority.superuser(user, api_server.address);
        let (controllers_config, manager_kubeconfig) =
            (credentials("sexton-controllers")?.config().await?, credentials("kube-controller-manager")?);
        crds.iter_mut().filter_map(crd::Crd::conversion_webhook).for_each(|config| cluster.webhooks.redirect(config));

        // The server answers a second before it calls itself ready, so the controllers start during that second.
        let controllers = async {
            let Some(plan) = Plan::of(&self, &cluster.journal) else { return Ok(None) };
            ControllerThread::start(controllers_config.into(), plan).await.map(Some)
        };
        let definitions = async {
            api_server.ready().await?;
            crd::install(&api, &crds).await
        };
        cluster.controllers = cluster.or_failure(futures::future::try_join(controllers, definitions)).await?.0;

        if let Some(program) = manager_program {
            let manager = workloads::Manager {
                program: &program,
                kubeconfig: &cluster.sandbox.write("kube-controller-manager.kubeconfig", &manager_kubeconfig.text())?,
                authority: "ca.crt".as_ref(),
                token_key: Some("service-account.key".into()),
                feature_gates: &self.feature_gates,
                builder: &self,
            };
            let manager = manager.spawn(&cluster.sandbox)?;
            workloads::ready(cluster.manager.insert(manager), &api).await?;
        }
        if self.controllers.runs(Controller::RoleAggregation) {
            api_server.server.wait_until(|| roles::check_aggregated(&api)).await?;
        }
        if self.simulates_node {
            api_server.server.wait_until(|| node::check_registered(&api)).await?;
        }
        if self.controllers.runs(Controller::ServiceAccount) {
            let has_account =
                || async { api.get("/api/v1/namespaces/default/serviceaccounts/default").await.map(drop) };
            api_server.server.wait_until(has_account).await?;
        }
        // Last, since the test does not serve them yet and they may match what the steps above create.
        cluster.webhooks.install(&api, &api_server.server, configurations).await?;
        Ok(cluster)
    }

    /// Returns once the API server answers.
    async fn launch(&self, binaries: Binaries) -> Result<Cluster> {
        let mut sandbox = Sandbox::create()?;
        self.log_folder.iter().try_for_each(|folder| sandbox.keep_logs_in(folder))?;
        let mut flags = [&self.feature_gates[..], &self.api_server_flags].concat();
        let wants_watch_list = flags.iter().any(|flag| flag.contains("WatchList=true"));
        let (etcd, is_new) = futures::future::try_join(
            etcd::start(&sandbox, &binaries.etcd, wants_watch_list),
            etcd::answers_progress_requests(&binaries.etcd),
        )
        .await?;
        flags.extend(etcd::without_watch_list(&flags).filter(|_| !is_new).map(String::from));
        let launcher = Launcher::prepare(&sandbox, binaries.api_server, flags)?;
        let api_server = launcher.start(&sandbox, "kube-apiserver", api_server::free_port).await?;
        let admin = launcher.authority.superuser("admin", api_server.0.address)?;
        Ok(Cluster {
            webhooks: Webhooks::prepare(
                &sandbox,
                &launcher.authority,
                self.webhook_port.unwrap_or_else(api_server::free_port),
            )?,
            launcher,
            added: Mutex::default(),
            kubeconfig: sandbox.write("kubeconfig", &admin.text())?,
            kubectl: sandbox.link_program("kubectl", &binaries.kubectl)?,
            journal: Default::default(),
            controllers: None,
            manager: None,
            api_server,
            etcd,
            sandbox,
        })
    }
}
