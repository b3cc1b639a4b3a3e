//! Flattens the causes of one target into the order in which a person reads them, and runs their commands.

use std::collections::{BTreeMap, BTreeSet};

use super::cause_graph::{Branch, CauseGraph, Node};
use super::{Cause, CauseKind, Fix};

/// Of siblings that have the same kind and the same root causes, this many are shown.
const MAX_SHOWN: usize = 5;

enum Step<'a> {
    Branch(&'a Branch),
    /// A cause that the graph does not have.
    Extra(Box<Cause>),
    /// Siblings that are not shown. One cause stands for them, and takes their fixes.
    Folded(Vec<&'a Branch>),
}

#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// The position of the cause that stands for it, if it is not shown.
    folded_into: Option<usize>,
}

struct Outline<'a> {
    graph: &'a CauseGraph,
    /// For each node, the titles of all root causes below it.
    roots: Vec<Vec<&'a str>>,
    causes: Vec<Cause>,
    /// A command is given once: a second `create` or removal would fail.
    commands: BTreeSet<String>,
}

pub(super) fn flatten(graph: &CauseGraph) -> Vec<Cause> {
    let mut roots = vec![Vec::new(); graph.nodes.len()];
    for (title, holders) in graph.roots() {
        graph.with_waiting(holders).into_iter().for_each(|node| roots[node].push(title));
    }
    let mut outline = Outline { graph, roots, causes: Vec::new(), commands: BTreeSet::new() };
    let mut is_shown = vec![false; graph.nodes.len()];
    let top = Place { depth: 0, folded_into: None };
    let mut stack: Vec<(Place, Step)> = graph.tops.iter().rev().map(|branch| (top, Step::Branch(branch))).collect();
    while let Some((place, step)) = stack.pop() {
        match step {
            Step::Extra(cause) => outline.push(*cause, place),
            Step::Folded(siblings) => {
                let folded_into = place.folded_into.or(Some(outline.causes.len()));
                outline.push(outline.count_of(&siblings), place);
                stack.extend(
                    siblings.into_iter().rev().map(|each| (Place { folded_into, ..place }, Step::Branch(each))),
                );
            }
            Step::Branch(Branch::Object(node)) if std::mem::replace(&mut is_shown[*node], true) => {
                let name = graph.nodes[*node].name.clone();
                outline.push(Cause::new(CauseKind::Repeated, "is shown above").about(name), place);
            }
            Step::Branch(Branch::Object(node)) => stack.push((place, Step::Branch(&graph.nodes[*node].branch))),
            Step::Branch(Branch::Cause(cause, below)) => {
                let (mut cause, mut steps) = (Cause::clone(cause), outline.fold(below));
                steps.extend(postponed_fixes(&mut cause, below).map(Box::new).map(Step::Extra));
                outline.push(cause, place);
                stack.extend(steps.into_iter().rev().map(|step| (Place { depth: place.depth + 1, ..place }, step)));
            }
            Step::Branch(Branch::Pending(_)) => {}
        }
    }
    outline.causes
}

/// Takes the changes out of a cause if those below it have to come first, and returns a last child that has them.
fn postponed_fixes(cause: &mut Cause, below: &[Branch]) -> Option<Cause> {
    let has_changes = |cause: &Cause| cause.fixes.iter().any(Fix::changes_something);
    if !has_changes(cause)
        || !below.iter().any(|each| each.objects().next().is_some() || each.causes().any(has_changes))
    {
        return None;
    }
    let fixes = cause.fixes.extract_if(.., |fix| fix.changes_something()).collect();
    Some(Cause { fixes, object: cause.object.clone(), ..Cause::new(cause.kind, "if it is still there after that") })
}

impl<'a> Outline<'a> {
    fn push(&mut self, mut cause: Cause, Place { depth, folded_into }: Place) {
        cause.fixes.retain(|fix| {
            (folded_into.is_none() || fix.changes_something()) && self.commands.insert(fix.command.clone())
        });
        match folded_into {
            Some(position) => self.causes[position].fixes.append(&mut cause.fixes),
            None => self.causes.push(Cause { depth, ..cause }),
        }
    }

    fn fold(&self, siblings: &'a [Branch]) -> Vec<Step<'a>> {
        let (mut steps, mut similar) = (Vec::new(), BTreeMap::<_, (usize, usize)>::new());
        for branch in siblings {
            let Branch::Object(node) = branch else {
                steps.push(Step::Branch(branch));
                continue;
            };
            let Node { item, name, .. } = &self.graph.nodes[*node];
            let similarity = (name.kind_name(), item.object.deleted_at.is_some(), &self.roots[*node]);
            let (count, fold) = similar.entry(similarity).or_default();
            *count += 1;
            if *count <= MAX_SHOWN {
                steps.push(Step::Branch(branch));
            } else if *count == MAX_SHOWN + 1 {
                *fold = steps.len();
                steps.push(Step::Folded(vec![branch]));
            } else if let Step::Folded(folded) = &mut steps[*fold] {
                folded.push(branch);
            }
        }
        steps
    }

    fn count_of(&self, siblings: &[&Branch]) -> Cause {
        let first = siblings.iter().flat_map(|branch| branch.objects()).next();
        let kind = first.map(|node| self.graph.nodes[node].name.kind_name()).unwrap_or_default();
        Cause::new(CauseKind::More, format!("… and {} more of kind {kind}, with the same causes", siblings.len()))
    }
}
