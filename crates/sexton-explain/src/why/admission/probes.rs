//! Sends the awaited writes as dry runs: side by side, and no more of them than can tell something new.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::{Value, json};
use sexton_core::explain::Item;
use sexton_core::internal::FailureCause;

use super::hooks::Hook;
use super::matching::Attributes;
use crate::kinds::NAMESPACES;
use crate::reader::{Lookup, ObjectPath, Reader};
use crate::source::{AdmissionCounts, DryRun, Write};

/// How many dry runs are under way at once.
const BATCH_SIZE: usize = 32;

/// Of similar writes, this many are tried if a webhook or a policy sees them, since it may single out one object.
const MAX_TRIED: usize = 256;

/// And this many if none does.
const MAX_TRIED_WITHOUT_HOOKS: usize = 5;

/// After a dry run that took this long, similar ones are not sent. They would wait for the same webhook.
const SLOW: Duration = Duration::from_secs(1);

pub(super) struct Probe {
    pub(super) item: Item,
    pub(super) write: Write,
    /// The positions of the hooks that see it.
    pub(super) hooks: Vec<usize>,
    pub(super) outcome: DryRun,
    /// An update in a namespace that has gone fails before any hook sees it.
    can_be_tried: bool,
}

pub(super) async fn prepare(reader: &mut Reader<'_>, hooks: &[Hook], writes: Vec<(Item, Write)>) -> Vec<Probe> {
    let needs_labels = hooks.iter().any(|hook| hook.has_selector("objectSelector"));
    if needs_labels {
        reader.prefetch(Vec::from_iter(writes.iter().map(|(item, _)| ObjectPath::of(item)))).await;
    }
    let mut probes = Vec::new();
    for (item, write) in writes {
        let json = if needs_labels { reader.json_of(&item).await } else { Default::default() };
        let name = if NAMESPACES.contains(&item) { &item.object.name } else { &item.object.namespace };
        let namespace =
            if name.is_empty() { Lookup::Unknown } else { reader.optional_json(NAMESPACES, "", name).await };
        let can_be_tried = !matches!(namespace, Lookup::Absent) || write.operation() == "DELETE";
        // A namespace that is created again has only this label.
        let namespace = match namespace {
            Lookup::Absent => json!({ "metadata": { "labels": { "kubernetes.io/metadata.name": name } } }).into(),
            namespace => namespace.or_null(),
        };
        let attributes = Attributes {
            resource: &item.resource,
            name: &item.object.name,
            write: &write,
            labels: labels(&json),
            namespace_labels: labels(&namespace),
        };
        let hooks = (0..hooks.len()).filter(|position| hooks[*position].sees(&attributes)).collect();
        probes.push(Probe { item, write, hooks, outcome: DryRun::Unavailable, can_be_tried });
    }
    probes
}

fn labels(object: &Value) -> Option<&Value> {
    (!object.is_null()).then(|| &object["metadata"]["labels"])
}

/// Writes of one sort to one kind, which the same hooks see. All are given by their positions among the probes.
struct Similar {
    /// The next one to try is last.
    untried: Vec<usize>,
    tried: Vec<usize>,
    limit: usize,
}

/// Sets each probe's outcome. If several hooks see one write, it also returns how often each was called meanwhile.
pub(super) async fn send(reader: &Reader<'_>, hooks: &[Hook], probes: &mut [Probe]) -> Option<AdmissionCounts> {
    let source = reader.source;
    let before = if probes.iter().any(|probe| probe.hooks.len() > 1) { source.admission_counts().await } else { None };
    let mut groups = group(probes);
    loop {
        let batch = next_batch(&mut groups);
        if batch.is_empty() {
            break;
        }
        let outcomes = join_all(batch.iter().map(|(_, position)| async {
            let (started, Probe { item, write, .. }) = (Instant::now(), &probes[*position]);
            (source.dry_run(item, write).await, started.elapsed())
        }));
        let outcomes = outcomes.await;
        for ((group, position), (outcome, elapsed)) in batch.into_iter().zip(outcomes) {
            if let Some(down) = hook_that_is_down(hooks, &probes[position], &outcome) {
                for other in &mut groups {
                    if other.untried.last().is_some_and(|next| probes[*next].hooks.contains(&down)) {
                        other.untried.drain(..).for_each(|untried| probes[untried].outcome = outcome.clone());
                    }
                }
            }
            if elapsed >= SLOW || outcome == DryRun::Unavailable {
                groups[group].limit = 0;
            }
            probes[position].outcome = outcome;
        }
    }
    for Similar { untried, tried, .. } in groups {
        let verdicts: BTreeSet<_> = tried.iter().map(|position| summary(&probes[*position].outcome)).collect();
        let shared = tried.first().filter(|_| verdicts.len() == 1).map(|first| probes[*first].outcome.clone());
        untried
            .into_iter()
            .for_each(|position| probes[position].outcome = shared.clone().unwrap_or(DryRun::Unavailable));
    }
    let before = before
        .filter(|_| probes.iter().any(|probe| !matches!(probe.outcome, DryRun::Accepted | DryRun::Unavailable)))?;
    Some(source.admission_counts().await?.since(&before))
}

fn group(probes: &[Probe]) -> Vec<Similar> {
    let (mut groups, mut in_namespace) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, usize>::new());
    for (position, probe) in probes.iter().enumerate().filter(|(_, probe)| probe.can_be_tried) {
        let key = (probe.item.resource.to_string(), &probe.write, &probe.hooks);
        // Namespaces take turns, so that the sample has as many of them as it can.
        let turn =
            in_namespace.entry((key.clone(), &probe.item.object.namespace)).and_modify(|turn| *turn += 1).or_default();
        groups.entry(key).or_default().push((*turn, position));
    }
    let similar = |((_, _, hooks), mut members): ((_, _, &Vec<usize>), Vec<(usize, usize)>)| {
        members.sort_unstable();
        let limit = if hooks.is_empty() { MAX_TRIED_WITHOUT_HOOKS } else { MAX_TRIED };
        Similar { untried: members.into_iter().rev().map(|(_, position)| position).collect(), tried: Vec::new(), limit }
    };
    groups.into_iter().map(similar).collect()
}

/// Pairs of a group's position and a probe's. The groups that have had the fewest dry runs go first.
fn next_batch(groups: &mut [Similar]) -> Vec<(usize, usize)> {
    let next = || {
        let open = groups
            .iter_mut()
            .enumerate()
            .filter(|(_, group)| !group.untried.is_empty() && group.tried.len() < group.limit);
        let (position, group) = open.min_by_key(|(_, group)| group.tried.len())?;
        let probe = group.untried.pop()?;
        group.tried.push(probe);
        Some((position, probe))
    };
    std::iter::from_fn(next).take(BATCH_SIZE).collect()
}

/// The webhook that could not be called, if it would fail every other write that its rules match too.
fn hook_that_is_down(hooks: &[Hook], probe: &Probe, outcome: &DryRun) -> Option<usize> {
    let DryRun::Refused(failure) = outcome else { return None };
    let is_down = |hook: &Hook| hook.is_named_in(failure) && hook.is_addressed_in(failure) && !hook.is_conditional();
    probe
        .hooks
        .iter()
        .copied()
        .find(|position| FailureCause::WebhookCall.explains(failure) && is_down(&hooks[*position]))
}

/// Outcomes with the same summary have the same cause.
fn summary(outcome: &DryRun) -> (u8, Option<&str>) {
    match outcome {
        DryRun::Accepted => (0, None),
        DryRun::Undone => (1, None),
        DryRun::TimedOut(_) => (2, None),
        DryRun::Unavailable => (3, None),
        DryRun::Refused(failure) => {
            (4, FailureCause::policy_name(failure).map(|(policy, _)| policy).or(FailureCause::webhook_name(failure)))
        }
    }
}
