#![doc = include_str!("../README.md")]

// The four analyses read through a `Reader`, which reads through a `Source`. Only `source/live.rs` sends requests,
// apart from the monitor and the guard.
mod error;
mod fields;
pub mod guard;
mod json;
mod kinds;
mod kubectl;
pub mod monitor;
mod pattern;
pub mod plan;
mod reader;
mod report;
pub mod scan;
mod selector;
mod source;
mod target;
pub mod tree;
pub mod why;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use sexton_runtime::Client;
use tokio::sync::watch;

pub use crate::error::Error;
use crate::kubectl::Kubectl;
pub use crate::reader::Progress;
use crate::reader::Reader;
pub use crate::report::{ObjectRef, Unreadable};
pub use crate::selector::Selector;
use crate::source::{Dump, Live, Source};
pub use crate::source::{DumpError, DumpTime, SnapshotReport};
pub use crate::target::Target;

/// Answers questions about one cluster. Each question reads the objects anew, and each is cancel safe.
pub struct Explainer {
    source: Box<dyn Source>,
    dump_time: Option<DumpTime>,
    kubectl: Kubectl,
    progress: watch::Sender<Option<Progress>>,
}

impl Explainer {
    /// Explains the cluster behind `client`. It reads discovery once, so it does not know kinds that are added later.
    ///
    /// A kind counts as unreadable if one request for it takes longer than `request_timeout`. With zero, only the API
    /// server's own limit applies.
    pub async fn live(client: Client, request_timeout: Duration) -> Result<Self, Error> {
        let source = Box::new(Live::discover(client, request_timeout).await?);
        Ok(Self { source, dump_time: None, kubectl: Kubectl::default(), progress: watch::Sender::new(None) })
    }

    /// Explains the objects in a file, a folder or an archive, or on standard input if `path` is `-`. It blocks while
    /// it reads them all.
    pub fn from_dump(path: &Path) -> Result<Self, Error> {
        let source = Box::new(Dump::open(path)?);
        Ok(Self {
            dump_time: Some(source.time),
            source,
            kubectl: Kubectl::default(),
            progress: watch::Sender::new(None),
        })
    }

    /// For a dump: the moment from which ages count.
    pub fn dump_time(&self) -> Option<DumpTime> {
        self.dump_time
    }

    /// Adds flags such as `--context=staging` to each suggested kubectl command, so that it reaches the same cluster
    /// as the same user.
    #[must_use]
    pub fn with_kubectl_flags(self, flags: impl IntoIterator<Item = String>) -> Self {
        Self { kubectl: Kubectl::new(flags.into_iter().collect()), ..self }
    }

    /// Follows a stuck deletion to each root cause, or says what keeps an object alive. To find a webhook that is in
    /// the way, it sends the blocked write with `dryRun=All`.
    pub async fn why(&self, target: &Target) -> Result<why::Report, Error> {
        why::run(self.reader(), &self.kubectl, target).await
    }

    /// Does the same for every deletion that is stuck, and groups them by root cause.
    pub async fn stuck(&self, options: &why::Options) -> Result<why::Summary, Error> {
        why::run_for_all(self.reader(), &self.kubectl, options).await
    }

    /// Predicts what deleting the target would do, by running Sexton's controllers on a copy in memory.
    pub async fn plan(&self, target: &Target, cascade: plan::Cascade) -> Result<plan::Report, Error> {
        self.plan_all(&plan::Deletion { targets: vec![target.clone()], cascade, ..plan::Deletion::default() }).await
    }

    /// The same for many objects that are deleted together. If the cluster has admission webhooks or policies, it
    /// sends the deletes with `dryRun=All` to see whether they would be refused. It blocks while it reads manifests.
    pub async fn plan_all(&self, deletion: &plan::Deletion) -> Result<plan::Report, Error> {
        plan::run(self.reader(), deletion).await
    }

    /// Follows owner references from the target.
    pub async fn tree(&self, target: &Target, direction: tree::Direction) -> Result<tree::Report, Error> {
        tree::run(self.reader(), target, direction).await
    }

    /// Looks for bad owner references, stuck deletions, broken APIs and quotas that are wrong.
    pub async fn scan(&self, options: &scan::Options) -> Result<scan::Report, Error> {
        scan::run(self.reader(), &self.kubectl, options).await
    }

    /// Writes all that the other methods read as a gzipped tar, for [`from_dump`](Self::from_dump). With a namespace,
    /// it leaves out the objects of all others. It holds no Secret or ConfigMap data and no environment values.
    pub async fn snapshot(&self, namespace: Option<&str>, output: impl Write) -> Result<SnapshotReport, Error> {
        source::snapshot::write(self.reader(), namespace.unwrap_or_default(), output).await
    }

    /// How far the current batch of reads has come, if one is under way. Poll it beside a question to show progress.
    pub fn progress(&self) -> Option<Progress> {
        *self.progress.borrow()
    }

    fn reader(&self) -> Reader<'_> {
        Reader::new(&*self.source, &self.progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is enough that this compiles.
    #[test]
    fn questions_can_be_asked_from_a_spawned_task() {
        fn is_send(_: impl Send) {}
        _ = |client: Client, explainer: &Explainer, target: &Target| {
            is_send(Explainer::live(client, Duration::ZERO));
            is_send(explainer.why(target));
            is_send(explainer.stuck(&why::Options::default()));
            is_send(explainer.snapshot(None, Vec::new()));
            is_send(explainer.plan(target, plan::Cascade::Background));
            is_send(explainer.tree(target, tree::Direction::Owners));
            is_send(explainer.scan(&scan::Options::default()));
        };
    }
}
