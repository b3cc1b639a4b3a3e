//! Groups the causes of many stuck objects by root cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::cause_graph::{Branch, CauseGraph, Node};
use super::{Cause, CauseKind, Fix};
use crate::ObjectRef;

/// Details are those of a few objects, and would otherwise grow with their number.
const MAX_DETAILS: usize = 6;

const NO_ROOT_CAUSE: &str = "no root cause was found";

/// One root cause, with all that it holds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    /// What sort of cause it is.
    #[serde(rename = "cause")]
    pub kind: CauseKind,
    /// The cause, in words that fit all of its objects.
    pub message: String,
    /// What was found about the first of them, in words.
    pub details: Vec<String>,
    /// The stuck objects that wait for it, directly or through others. An object can be in several findings.
    pub objects: Vec<ObjectRef>,
    /// How long ago the earliest of their deletionTimestamps passed.
    pub stuck_seconds: u64,
    /// What to do about it. The commands of a summary work in the order in which it has them.
    pub fixes: Vec<Fix>,
}

/// A root cause while it is gathered.
#[derive(Default)]
struct Group<'a> {
    /// The nodes that have it, each with the branch that it heads.
    holders: Vec<(usize, &'a Branch)>,
    /// The stuck nodes that wait for those.
    stuck: Vec<usize>,
    /// Further root causes of those nodes, whose fixes only work after this one's.
    followers: Vec<&'a Branch>,
}

fn head(branch: &Branch) -> Option<&Cause> {
    branch.causes().next()
}

fn is_obstacle(branch: &Branch) -> bool {
    head(branch).is_some_and(|cause| cause.kind.is_obstacle())
}

/// The node's root causes by title: its obstacles if it has any, and apart from them the others.
fn roots_of(node: &Node) -> [Vec<(&str, &Branch)>; 2] {
    let titled = node.branch.descendants().filter_map(|branch| match branch {
        Branch::Cause(cause, _) => Some((cause.root.as_deref()?, branch)),
        _ => None,
    });
    match titled.partition::<Vec<_>, _>(|(_, branch)| is_obstacle(branch)) {
        (obstacles, others) if obstacles.is_empty() => [others, obstacles],
        (obstacles, others) => [obstacles, others],
    }
}

pub(super) fn group(graph: &CauseGraph) -> Vec<Finding> {
    let stuck: BTreeSet<usize> = graph.tops.iter().flat_map(Branch::objects).collect();
    let (mut groups, mut unexplained) = (BTreeMap::<&str, Group>::new(), stuck.clone());
    let roots: Vec<_> = graph.nodes.iter().map(roots_of).collect();
    for (node, [leading, _]) in roots.iter().enumerate() {
        leading.iter().for_each(|(title, branch)| groups.entry(title).or_default().holders.push((node, branch)));
    }
    for group in groups.values_mut() {
        group.stuck =
            graph.with_waiting(group.holders.iter().map(|(node, _)| *node)).intersection(&stuck).copied().collect();
        group.stuck.iter().for_each(|node| _ = unexplained.remove(node));
    }
    if !unexplained.is_empty() {
        let holders = unexplained.iter().map(|node| (*node, &graph.nodes[*node].branch)).collect();
        groups.insert(NO_ROOT_CAUSE, Group { holders, stuck: Vec::from_iter(unexplained), followers: Vec::new() });
    }

    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| (Reverse(group.stuck.len()), !is_obstacle(group.holders[0].1)));
    let ranks: BTreeMap<&str, usize> = groups.iter().enumerate().map(|(rank, (title, _))| (*title, rank)).collect();
    for [leading, following] in &roots {
        if let Some(last) = leading.iter().map(|(title, _)| ranks[title]).max() {
            groups[last].1.followers.extend(following.iter().map(|(_, branch)| branch));
        }
    }
    let mut commands = BTreeSet::new();
    groups.iter().filter_map(|(title, group)| finding(graph, title, group, &mut commands)).collect()
}

/// `commands` are those that earlier findings have.
fn finding<'a>(
    graph: &'a CauseGraph,
    title: &str,
    group: &Group<'a>,
    commands: &mut BTreeSet<&'a str>,
) -> Option<Finding> {
    let (_, example) = group.holders.first().filter(|_| !group.stuck.is_empty())?;
    let holders = group.holders.iter().map(|(_, branch)| *branch);
    let statements = group.holders.iter().flat_map(|(node, _)| graph.nodes[*node].branch.causes());
    let statements = statements.filter(|cause| matches!(cause.kind, CauseKind::Condition | CauseKind::Event));
    let examples = || std::iter::once(*example).chain(group.followers.first().copied()).flat_map(Branch::causes);
    let mut said = BTreeSet::from([title]);
    let details = examples().chain(statements).filter(|cause| said.insert(&cause.message));
    let details = details.take(MAX_DETAILS).map(|cause| match &cause.object {
        Some(object) if lacks_subject(cause.kind) => format!("{object}: {}", cause.message),
        _ => cause.message.clone(),
    });

    let mut fixes: Vec<&Fix> =
        examples().flat_map(|cause| &cause.fixes).filter(|fix| !fix.changes_something()).collect();
    for branches in [Vec::from_iter(holders), group.followers.clone()] {
        let mut changes: Vec<&Fix> = branches.into_iter().flat_map(own_causes).flat_map(|cause| &cause.fixes).collect();
        changes.sort_by_key(|fix| fix.last_resort);
        fixes.extend(changes.into_iter().filter(|fix| fix.changes_something()));
    }
    let stuck = || group.stuck.iter().map(|node| &graph.nodes[*node]);
    Some(Finding {
        kind: head(example)?.kind,
        message: title.into(),
        details: details.collect(),
        objects: stuck().map(|node| node.name.clone()).collect(),
        stuck_seconds: stuck().filter_map(|node| head(&node.branch)?.stuck_seconds).max().unwrap_or(0),
        fixes: fixes.into_iter().filter(|fix| commands.insert(&fix.command)).cloned().collect(),
    })
}

/// A root cause and the causes below it, except other root causes, which have findings of their own.
fn own_causes(root: &Branch) -> impl Iterator<Item = &Cause> {
    root.causes().enumerate().filter(|(position, cause)| *position == 0 || cause.root.is_none()).map(|(_, cause)| cause)
}

/// Whether the message of such a cause speaks of its object without naming it.
fn lacks_subject(kind: CauseKind) -> bool {
    use CauseKind::*;
    matches!(
        kind,
        Condition | Cycle | Deleting | Dependents | Event | Finalizer | GracePeriod | Kubelet | UndecidedOwner
    )
}
