//! The choices about a cluster, and the order in which it starts.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::api::Api;
use crate::api_server::{self, Launcher};
use crate::binaries::{Binaries, Wanted};
use crate::controllers::ControllerThread;
use crate::sandbox::Sandbox;
use crate::{Cluster, Result, crd, etcd};

/// Describes a [`Cluster`]. Made by [`Cluster::builder`].
#[derive(Clone, Debug, Default)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct Builder {
    pub(crate) binaries: Wanted,
    crd_paths: Vec<PathBuf>,
    api_server_flags: Vec<String>,
    without_controllers: bool,
}

impl Builder {
    /// Installs the CRDs in a YAML or JSON file, or in the `.yaml`, `.yml` and `.json` files directly in a folder.
    ///
    /// Other objects are skipped, but a path without any CRD is an error.
    pub fn crd_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.crd_paths.push(path.into());
        self
    }

    /// Passes a flag, such as `--feature-gates=X=true`, to kube-apiserver after the cluster's own.
    ///
    /// The server runs in [`Cluster::folder`], so a path to any other place must be absolute.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Runs the servers alone, so that nothing collects garbage.
    pub fn without_controllers(mut self) -> Self {
        self.without_controllers = true;
        self
    }

    /// Starts the cluster. On return the API server is ready, the CRDs are served and the controllers are at work.
    ///
    /// A start that fails or is cancelled leaves nothing behind.
    pub async fn start(self) -> Result<Cluster> {
        // Mistakes in the input show before anything slow happens.
        api_server::check_flags(&self.api_server_flags)?;
        let crds = crd::read(&self.crd_paths)?;
        let binaries = Binaries::locate(&self.binaries).await?;

        let sandbox = Sandbox::create()?;
        let etcd = etcd::start(&sandbox, &binaries.etcd).await?;
        let launcher = Launcher::prepare(&sandbox, binaries.api_server, self.api_server_flags)?;
        let api_server = launcher.start(&sandbox, "kube-apiserver", api_server::free_port).await?;

        let address = api_server.0.address;
        let admin = launcher.authority.superuser("admin", address)?;
        let mut cluster = Cluster {
            launcher,
            added: Mutex::default(),
            kubeconfig: sandbox.write("kubeconfig", &admin.text())?,
            kubectl: sandbox.link_program("kubectl", &binaries.kubectl)?,
            controllers: None,
            api_server,
            etcd,
            sandbox,
        };

        let api = Api::new(&cluster.config())?;
        cluster.unless_it_fails(crd::install(&api, &crds)).await?;
        if !self.without_controllers {
            let config = cluster.launcher.authority.superuser("sexton-controllers", address)?.config().await?;
            cluster.controllers = Some(cluster.unless_it_fails(ControllerThread::start(config)).await?);
        }
        Ok(cluster)
    }
}
