//! What `plan` said of a delete, held against what a real cluster then shows.
//!
//! A plan tells the end, when every foreign finalizer has been taken off. So it is checked after its delete, and again
//! after each step that only takes off one that it named. Until then, what is behind a finalizer may be unfinished.

use std::collections::{BTreeMap, BTreeSet};

use sexton_core::explain::{Fate, Graph, Item, Owner};
use sexton_core::{Name, Object, OwnerRef, Propagation};

use crate::case::{Case, FOREGROUND, HOLD, ORPHAN, Step};

pub(crate) struct PlanCheck {
    before: Graph,
    /// By name, which is unique in a case.
    fates: BTreeMap<Name, Fate>,
    released: BTreeSet<Name>,
}

impl PlanCheck {
    pub(crate) fn new(before: Graph, target: &str, policy: Option<Propagation>) -> Self {
        let target = before.items().find(|item| item.object.name == target).expect("only what exists is deleted");
        // `plan` always has a policy. Without one, the server goes by the object's finalizers.
        let policy = policy.unwrap_or(match () {
            () if has(&target.object, ORPHAN) => Propagation::Orphan,
            () if has(&target.object, FOREGROUND) => Propagation::Foreground,
            () => Propagation::Background,
        });
        let outcomes = before.plan(&target, policy).into_iter();
        let fates = outcomes.map(|outcome| (outcome.item.object.name.clone(), outcome.fate)).collect();
        Self { before, fates, released: BTreeSet::new() }
    }

    /// `None` if the plan did not reckon with the step.
    pub(crate) fn through(mut self, case: &Case, step: &Step) -> Option<Self> {
        let Step::Release(nodes, HOLD) = step else { return None };
        self.released.extend(nodes.iter().map(|node| Name::from(case.name(*node))));
        self.released.iter().all(|name| self.fates.contains_key(name)).then_some(self)
    }

    /// Whether nothing that the plan names is still behind a finalizer.
    pub(crate) fn is_due(&self, now: &Graph) -> bool {
        !held_up(now).iter().any(|name| self.fates.contains_key(name))
    }

    /// Empty if there is none.
    pub(crate) fn difference(&self, now: &Graph) -> String {
        let held_up = held_up(now);
        let objects: BTreeMap<_, _> = now.items().map(|item| (item.object.name.clone(), item.object)).collect();
        let wrong = |item: Item| {
            let name = &item.object.name;
            let (fate, real) = (self.fates.get(name), objects.get(name).map(|object| &**object));
            (!self.matches_plan(&item, real, held_up.contains(name)))
                .then(|| format!("  the plan for {name} was {fate:?}\n    but it is {real:?}\n"))
        };
        self.before.items().filter_map(wrong).collect()
    }

    fn matches_plan(&self, item: &Item, real: Option<&Object>, held_up: bool) -> bool {
        let (before, released) = (&*item.object, self.released.contains(&item.object.name));
        let live = real.filter(|real| real.deleted_at.is_none());
        let owned_by = |owners: &[OwnerRef]| live.is_some_and(|live| held_up || *live.owners == *owners);
        match self.fates.get(&before.name) {
            Some(Fate::Deleted(waits)) => {
                let held = released || real.is_some_and(|real| has(real, HOLD));
                *waits == Vec::from_iter(held.then(|| Name::from(HOLD))) && (real.is_none() || held_up)
            }
            Some(Fate::Orphaned) => owned_by(&[]),
            Some(Fate::Survives(owners)) => !owners.is_empty() && owned_by(owners),
            Some(Fate::Undecided(owners)) => {
                !owners.is_empty() && live.is_some_and(|live| owners.iter().all(|each| live.owners.contains(each)))
            }
            Some(Fate::Stuck) => real.is_some() && (live.is_none() || held_up),
            Some(other) => panic!("{other:?} is not compared"),
            // A plan looks down, so it leaves out an owner or a namespace that was already waiting for the target.
            None if before.deleted_at.is_some() => {
                real.is_some() || has(before, FOREGROUND) || item.is("", "namespaces")
            }
            // Orphaning also strips references that have the uid but never made it an owner.
            None => live.is_some_and(|live| {
                let is_sound = |each: &&OwnerRef| matches!(self.before.owner(before, each), Owner::Found(_));
                before.owners.iter().filter(is_sound).eq(live.owners.iter().filter(is_sound))
            }),
        }
    }
}

fn has(object: &Object, finalizer: &str) -> bool {
    object.finalizers.iter().any(|each| each == finalizer)
}

/// The objects whose deletion waits for a foreign finalizer, their own or one further down, and all below them.
/// It follows the references itself, so that a fault in the plan's walk cannot excuse the plan.
fn held_up(graph: &Graph) -> BTreeSet<Name> {
    let objects: Vec<_> = graph.items().map(|item| item.object).collect();
    let is_over = |upper: &Object, lower: &Object| {
        lower.namespace == upper.name || lower.owners.iter().any(|each| each.uid == upper.uid)
    };
    let waits_for = |upper: &Object, lower: &Object| {
        let blocks = |each: &OwnerRef| each.uid == upper.uid && each.block_owner_deletion == Some(true);
        upper.deleted_at.is_some()
            && (lower.namespace == upper.name || (has(upper, FOREGROUND) && lower.owners.iter().any(blocks)))
    };
    let mut found: Vec<_> = objects.iter().filter(|each| each.deleted_at.is_some() && has(each, HOLD)).collect();
    let mut spread = |follows: &dyn Fn(&Object, &Object) -> bool| {
        while let Some(next) =
            objects.iter().find(|each| !found.contains(each) && found.iter().any(|known| follows(each, known)))
        {
            found.push(next);
        }
    };
    spread(&waits_for);
    spread(&|each, known| is_over(known, each));
    found.into_iter().map(|object| object.name.clone()).collect()
}
