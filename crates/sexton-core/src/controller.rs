//! What the engine asks of each controller. Apart from `wants` and `follow`, it asks only while it leads.

use crate::barrier::Answer;
use crate::chores::{Chore, Chores};
use crate::context::Context;
use crate::index::Delta;
use crate::restore::Verified;
use crate::{
    KindId, QueueReport, Reply, Request, Resource, Settings, Shape, Time, chores, collector, namespace, quota,
};

/// What a controller needs back with the reply to its request.
pub(crate) enum Errand {
    Collector(collector::Errand),
    Namespace(namespace::Errand),
    Quota(quota::Errand),
    Chore(chores::Errand),
}

/// What became of a kind's watch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SyncChange {
    /// It was listed, so events may have been missed.
    Listed,
    /// It goes on from where it broke off.
    Resumed,
    Failed,
}

pub(crate) trait Controller: Send {
    fn name(&self) -> &'static str;

    /// How it needs this kind to be watched, if at all.
    fn wants(&self, resource: &Resource) -> Option<Shape>;

    /// Follows the index and the time even on a standby, and says whether what it wants has changed.
    fn follow(&mut self, _now: Time, _deltas: &[Delta]) -> bool {
        false
    }

    /// Drops all work, which the next leader will find for itself.
    fn stand_down(&mut self, now: Time, settings: &Settings);

    /// `event` is the revision of the watch event that brought the change, if one did. Only then is a removal proved.
    fn handle_delta(&mut self, cx: &mut Context, delta: &Delta, event: Option<u64>);

    /// Discovery changed.
    fn handle_catalog(&mut self, cx: &mut Context);

    fn handle_sync(&mut self, cx: &mut Context, kind: KindId, change: SyncChange);

    /// A check for a restore of etcd has ended. Nothing holds any more that it has not verified.
    fn doubt(&mut self, cx: &mut Context, verified: &Verified);

    /// Takes the answer to a question that this controller put to the barrier, and ignores any other.
    fn handle_answer(&mut self, _cx: &mut Context, _answer: &Answer) {}

    fn handle_time(&mut self, cx: &mut Context);

    fn poll(&mut self, cx: &mut Context) -> Option<(Errand, Request)>;

    fn handle_reply(&mut self, cx: &mut Context, errand: Errand, reply: Reply);

    fn next_deadline(&self, now: Time) -> Option<Time>;

    fn queue(&self, now: Time) -> QueueReport;

    /// How many entries its tables hold.
    fn entries(&self) -> usize;
}

pub(crate) fn chosen(settings: &Settings) -> Vec<Box<dyn Controller>> {
    let all: [(bool, Box<dyn Controller>); 7] = [
        (settings.collect_garbage, Box::new(collector::Collector::new(settings))),
        (settings.delete_namespaces, Box::new(namespace::Namespaces::new(settings))),
        (settings.count_quotas, Box::new(quota::Quotas::new(settings))),
        (settings.protect_claims, Box::new(Chores::new(Chore::ClaimProtection))),
        (settings.protect_volumes, Box::new(Chores::new(Chore::VolumeProtection))),
        (settings.finish_pods, Box::new(Chores::new(Chore::PodFinishing))),
        (settings.create_service_accounts, Box::new(Chores::new(Chore::DefaultAccounts))),
    ];
    all.into_iter().filter(|(runs, _)| *runs).map(|(_, controller)| controller).collect()
}
