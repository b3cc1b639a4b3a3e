//! One subject on one fresh cluster.

use std::cell::Cell;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sexton_testenv::Cluster;

use crate::Setup;
use crate::api::Api;
use crate::comparison::Sample;
use crate::process::Running;
use crate::specimens::Specimen;

/// A measurement is repeated until it has taken this long in all.
const ROUNDS_BUDGET: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Subject {
    Sexton,
    /// kube-controller-manager without its client's rate limit
    Unthrottled,
    /// kube-controller-manager with its defaults
    Kcm,
    /// No controller: a client that knows what must go, and sends only those requests
    Bare,
}

impl Subject {
    /// Runs the three controllers on `cluster`. `flags` override the defaults.
    pub(crate) fn launch(self, sexton: &Path, cluster: &Cluster, flags: &[&str]) -> Result<Running> {
        let manager = || anyhow::Ok(cluster.kubectl().read_link()?.with_file_name("kube-controller-manager"));
        let (program, own): (PathBuf, &[&str]) = match self {
            Self::Sexton | Self::Bare => (sexton.into(), &["run", "--http-address=127.0.0.1:0"]),
            Self::Kcm => (manager()?, &["--secure-port=0"]),
            Self::Unthrottled => (manager()?, &["--secure-port=0", "--kube-api-qps=100000", "--kube-api-burst=100000"]),
        };
        let common = ["--controllers=garbagecollector,namespace,resourcequota", "--leader-elect=false"];
        let kubeconfig = [OsStr::new("--kubeconfig"), cluster.kubeconfig().as_os_str()];
        let defaults = own.iter().chain(&common).map(OsStr::new).chain(kubeconfig);
        Running::start(&program, defaults.chain(flags.iter().map(OsStr::new)))
    }
}

pub(crate) struct Trial<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) subject: Subject,
    pub(crate) api: Api,
    pub(crate) cluster: Cluster,
    names: Cell<u32>,
}

/// What something took, as the clock and the API server saw it.
pub(crate) struct Cost {
    pub(crate) milliseconds: f64,
    pub(crate) requests: f64,
}

pub(crate) fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1000.0
}

impl<'a> Trial<'a> {
    pub(crate) async fn new(setup: &'a Setup, subject: Subject) -> Result<Self> {
        let cluster = Cluster::builder().without_controllers().start().await?;
        Ok(Self { setup, subject, api: Api::new(&cluster).await?, cluster, names: Cell::new(0) })
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.subject == Subject::Bare
    }

    pub(crate) fn launch(&self, flags: &[&str]) -> Result<Running> {
        self.subject.launch(&self.setup.sexton, &self.cluster, flags)
    }

    /// Returns once the subject collects.
    pub(crate) async fn start(&self) -> Result<Option<Running>> {
        let running = (!self.is_bare()).then(|| self.launch(&[])).transpose()?;
        self.small_cascade().await?;
        Ok(running)
    }

    pub(crate) fn fresh(&self, prefix: &str) -> String {
        format!("{prefix}-{:04}", self.names.replace(self.names.get() + 1))
    }

    pub(crate) async fn namespace(&self, prefix: &str) -> Result<Specimen> {
        self.api.create(Specimen::new("Namespace", "", &self.fresh(prefix))).await
    }

    /// An owner and its one dependent.
    pub(crate) async fn pair(&self) -> Result<[Specimen; 2]> {
        self.api.pair(&self.fresh("pair")).await
    }

    /// After it, the subject has seen every earlier ConfigMap.
    pub(crate) async fn small_cascade(&self) -> Result<()> {
        let ([owner, dependent], mut watch) = (self.pair().await?, self.api.watch("ConfigMap", "default").await?);
        self.api.delete(&owner, "Background").await?;
        if self.is_bare() {
            self.api.delete(&dependent, "Background").await?;
        }
        watch.deleted(dependent.name(), 1).await
    }

    /// Requests are counted until the server is quiet again, so that those which trail the outcome count too.
    pub(crate) async fn cost(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let (before, began) = (self.api.served_when_quiet().await?, Instant::now());
        work.await?;
        let milliseconds = milliseconds(began);
        let requests = self.api.served_when_quiet().await?.checked_sub(before).context("the server has restarted")?;
        Ok(Cost { milliseconds, requests: requests as f64 })
    }

    pub(crate) async fn rounds(&self, measure: impl AsyncFn() -> Result<Vec<Sample>>) -> Result<Vec<Sample>> {
        let (began, mut samples) = (Instant::now(), Vec::new());
        for _ in 0..self.setup.rounds {
            samples.extend(measure().await?);
            if began.elapsed() > ROUNDS_BUDGET {
                break;
            }
        }
        Ok(samples)
    }
}
