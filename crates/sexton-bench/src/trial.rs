//! A trial: one subject, measured on one fresh cluster.

use std::cell::Cell;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use sexton_testenv::Cluster;

use crate::Settings;
use crate::api::{Api, Propagation};
use crate::comparison::Sample;
use crate::objects::Object;
use crate::process::Process;

/// What does the work that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Subject {
    Sexton,
    /// kube-controller-manager without its client's rate limit
    Unthrottled,
    /// kube-controller-manager with its defaults
    Kcm,
    /// No controller: a client that knows what must be deleted, and sends only those requests
    Bare,
}

impl Subject {
    /// Runs the three controllers on `cluster`. `flags` override the defaults.
    pub(crate) fn launch(self, sexton: &Path, cluster: &Cluster, flags: &[&str]) -> Result<Process> {
        let manager = || anyhow::Ok(cluster.kubectl().read_link()?.with_file_name("kube-controller-manager"));
        let (program, own): (PathBuf, &[&str]) = match self {
            Self::Sexton | Self::Bare => (sexton.into(), &["run", "--http-address=127.0.0.1:0"]),
            Self::Kcm => (manager()?, &["--secure-port=0"]),
            Self::Unthrottled => (manager()?, &["--secure-port=0", "--kube-api-qps=100000", "--kube-api-burst=100000"]),
        };
        let common = ["--controllers=garbagecollector,namespace,resourcequota", "--leader-elect=false"];
        let kubeconfig = [OsStr::new("--kubeconfig"), cluster.kubeconfig().as_os_str()];
        let defaults = own.iter().chain(&common).map(OsStr::new).chain(kubeconfig);
        Process::start(&program, defaults.chain(flags.iter().map(OsStr::new)))
    }
}

pub(crate) struct Trial<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) subject: Subject,
    pub(crate) api: Api,
    pub(crate) cluster: Cluster,
    /// False under a steady load, when the server is never idle.
    pub(crate) counts_requests: Cell<bool>,
    names: Cell<u32>,
}

/// The wall-clock time and the API requests that some work took.
pub(crate) struct Cost {
    pub(crate) milliseconds: f64,
    pub(crate) requests: f64,
}

pub(crate) fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

impl<'a> Trial<'a> {
    pub(crate) async fn new(settings: &'a Settings, subject: Subject) -> Result<Self> {
        let cluster = Cluster::builder().without_controllers().start().await?;
        Ok(Self {
            settings,
            subject,
            api: Api::new(&cluster).await?,
            cluster,
            counts_requests: true.into(),
            names: Cell::new(0),
        })
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.subject == Subject::Bare
    }

    pub(crate) fn launch(&self, flags: &[&str]) -> Result<Process> {
        self.subject.launch(&self.settings.sexton, &self.cluster, flags)
    }

    /// Launches the subject, and returns once it has collected an object.
    pub(crate) async fn start(&self) -> Result<Option<Process>> {
        let process = (!self.is_bare()).then(|| self.launch(&[])).transpose()?;
        self.small_cascade().await?;
        Ok(process)
    }

    pub(crate) fn unique_name(&self, prefix: &str) -> String {
        format!("{prefix}-{:04}", self.names.replace(self.names.get() + 1))
    }

    pub(crate) async fn namespace(&self, prefix: &str) -> Result<Object> {
        self.api.create(Object::new("Namespace", "", &self.unique_name(prefix))).await
    }

    /// Creates an owner and one dependent, in that order.
    pub(crate) async fn create_pair(&self) -> Result<[Object; 2]> {
        self.api.create_pair(&self.unique_name("pair")).await
    }

    /// Waits for one dependent to be collected, which shows that the subject has seen every earlier ConfigMap.
    pub(crate) async fn small_cascade(&self) -> Result<()> {
        let ([owner, dependent], mut watch) =
            (self.create_pair().await?, self.api.watch("ConfigMap", "default").await?);
        self.api.delete(&owner, Propagation::Background).await?;
        if self.is_bare() {
            self.api.delete(&dependent, Propagation::Background).await?;
        }
        watch.wait_for_deletions(dependent.name(), 1).await
    }

    /// Requests are counted until the server is idle again, so that those sent after the outcome count too.
    pub(crate) async fn cost(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let requests = async || if self.counts_requests.get() { self.api.requests_when_idle().await } else { Ok(0) };
        let (before, started) = (requests().await?, Instant::now());
        work.await?;
        let milliseconds = milliseconds(started);
        let requests = requests().await?.checked_sub(before).context("the server has restarted")?;
        Ok(Cost { milliseconds, requests: requests as f64 })
    }

    pub(crate) async fn rounds(&self, measure: impl AsyncFn() -> Result<Vec<Sample>>) -> Result<Vec<Sample>> {
        let (started, mut samples) = (Instant::now(), Vec::new());
        for _ in 0..self.settings.rounds {
            samples.extend(measure().await?);
            if started.elapsed() > self.settings.budget {
                break;
            }
        }
        Ok(samples)
    }
}
