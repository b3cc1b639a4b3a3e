//! What a deletion would do.

use std::collections::BTreeSet;
use std::slice;

use super::simulation::{ObjectPath, Simulation};
use super::{Graph, Item, Owner};
use crate::model::{Name, OwnerRef, Propagation};

/// What becomes of an object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fate {
    /// It goes, once other controllers have taken these finalizers off it.
    Deleted(Vec<Name>),
    /// It loses its last owner and stays.
    Orphaned,
    /// It stays through these other owners.
    Survives(Vec<OwnerRef>),
    /// It loses an owner, but stays because it cannot be told what became of these others.
    Undecided(Vec<OwnerRef>),
    /// Its deletion begins, but waits for ever for an object that is undecided.
    Stuck,
}

/// One object that a deletion affects.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The object as it is now.
    pub item: Item,
    /// What becomes of it.
    pub fate: Fate,
}

impl Graph {
    /// `target` and all that its deletion could affect, each after something that leads to it.
    pub fn reach(&self, target: &Item) -> Vec<Item> {
        self.reach_of_all(slice::from_ref(target))
    }

    /// The same for several targets, which come first.
    pub fn reach_of_all(&self, targets: &[Item]) -> Vec<Item> {
        let mut seen = BTreeSet::new();
        let mut reached = Vec::from_iter(targets.iter().filter(|each| seen.insert(ObjectPath::of(each))).cloned());
        let mut next = 0;
        while let Some(item) = reached.get(next) {
            let new: Vec<Item> = self.below(item).filter(|each| seen.insert(ObjectPath::of(each))).collect();
            reached.extend(new);
            next += 1;
        }
        reached
    }

    /// `reach`, and all that is above those of its objects that follow the first `targets`. An owner saves nothing if it
    /// is going itself, as a deletion further up may have decided.
    #[doc(hidden)]
    pub fn with_other_owners(&self, reach: &[Item], targets: usize) -> Vec<Item> {
        let (mut involved, mut seen) = (reach.to_vec(), BTreeSet::from_iter(reach.iter().map(ObjectPath::of)));
        let mut next = targets;
        while let Some(object) = involved.get(next).map(|item| item.object.clone()) {
            for reference in &object.owners {
                if let Owner::Found(owner) = self.owner(&object, reference)
                    && seen.insert(ObjectPath::of(&owner))
                {
                    involved.push(owner);
                }
            }
            next += 1;
        }
        involved
    }

    /// An object's dependents, and what it contains.
    #[doc(hidden)]
    pub fn below(&self, item: &Item) -> impl Iterator<Item = Item> + use<> {
        self.dependents(item).into_iter().map(|(dependent, _)| dependent).chain(self.contents(item))
    }

    /// Runs the real controllers on a model of the API server, in which every foreign finalizer is taken off in the
    /// end. Look up the owners of the [`reach`](Self::reach) first: one that is unknown keeps its dependent.
    pub fn plan(&self, target: &Item, policy: Propagation) -> Vec<Outcome> {
        self.plan_all(slice::from_ref(target), policy)
    }

    /// The same for several targets that are deleted together.
    pub fn plan_all(&self, targets: &[Item], policy: Propagation) -> Vec<Outcome> {
        self.plan_with_refusals(targets, policy, &[])
    }

    /// The same if admission lets no controller delete the objects in `refused`.
    #[doc(hidden)]
    pub fn plan_with_refusals(&self, targets: &[Item], policy: Propagation, refused: &[Item]) -> Vec<Outcome> {
        let (reach, named) = (self.reach_of_all(targets), BTreeSet::from_iter(targets.iter().map(ObjectPath::of)));
        let involved = self.with_other_owners(&reach, named.len());
        let simulate = |targets| Simulation::new(self, &involved).refusing(refused).run(targets, policy);
        let after = simulate(targets);
        // What would go anyway is not this deletion's doing.
        let unsettled = |item: &Item| {
            let found = |reference| matches!(self.owner(&item.object, reference), Owner::Found(owner) if !owner.object.is_deleting());
            item.object.is_deleting() || !item.object.owners.iter().all(found)
        };
        let anyway = (targets.iter().any(|target| !target.object.is_deleting()) && involved.iter().any(unsettled))
            .then(|| simulate(&[]));

        let fate = |item: &Item| {
            let otherwise = anyway.as_ref().map_or(Some(&item.object), |anyway| anyway.object(item));
            let Some(object) = after.object(item) else {
                let is_its_doing =
                    otherwise.is_some() || named.contains(&ObjectPath::of(item)) || after.has_taken(item);
                return is_its_doing.then(|| Fate::Deleted(after.waited_for(item)));
            };
            let is_gone = |reference: &OwnerRef| matches!(self.owner(object, reference), Owner::Found(owner) if after.is_going(&owner));
            let undecided = object
                .owners
                .iter()
                .filter(|each| !matches!(self.owner(object, each), Owner::Found(_) | Owner::Absent(_)));
            match () {
                () if object.is_deleting() => Some(Fate::Stuck),
                () if object.owners.iter().any(is_gone) => Some(Fate::Undecided(undecided.cloned().collect())),
                () if !item.object.owners.iter().any(is_gone) => None,
                () if object.owners.is_empty() => Some(Fate::Orphaned),
                () => Some(Fate::Survives(object.owners.to_vec())),
            }
        };
        reach.iter().filter_map(|item| Some(Outcome { fate: fate(item)?, item: item.clone() })).collect()
    }

    /// What goes with `target` once nothing holds it, itself included. If it is not being deleted, it is deleted in
    /// the background first. Another owner that is being deleted saves nothing, since it may be released next.
    #[doc(hidden)]
    pub fn losses(&self, target: &Item) -> Vec<Item> {
        let mut reach = self.reach(target);
        if reach.len() == 1 {
            return reach;
        }
        let targets = if target.object.is_deleting() { &[] } else { slice::from_ref(target) };
        let after = Simulation::new(self, &self.with_other_owners(&reach, 1)).run(targets, Propagation::Background);
        reach.retain(|item| item == target || after.object(item).is_none());
        reach
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Catalog, Failure, Object, Reply, Resource};

    fn resource(group: &str, kind: &str, plural: &str, namespaced: bool) -> Resource {
        let verbs = ["get", "list", "watch", "delete"].into_iter().collect();
        Resource {
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced,
            verbs,
        }
    }

    /// Objects are `name[+finalizer] [owner]...`. `ns` is their namespace, `crd` their CRD, and `?` an unserved owner.
    /// `dying` is being deleted already, and `gone` has been.
    fn graph(objects: &str) -> Graph {
        let resources = vec![
            resource("g", "Widget", "widgets", true),
            resource("", "Namespace", "namespaces", false),
            resource("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions", false),
        ];
        let mut graph = Graph::new(Catalog { resources: resources.clone(), ..Catalog::default() });
        let reference = |name: &str| OwnerRef {
            api_version: "g/v1".into(),
            kind: if name == "?" { "Unheard" } else { "Widget" }.into(),
            name: name.into(),
            uid: name.into(),
            block_owner_deletion: Some(true),
            controller: None,
        };
        for text in objects.split("; ").chain(["ns", "crd"]) {
            let mut words = text.split(' ');
            let mut parts = words.next().unwrap().split('+');
            let uid = parts.next().unwrap();
            let (kind, namespace, name) = match uid {
                "ns" => (1, "", "ns"),
                "crd" => (2, "", "widgets.g"),
                name => (0, "ns", name),
            };
            let (finalizers, owners) = (parts.map(Name::from).collect(), words.map(reference).collect());
            let object = Object {
                uid: uid.into(),
                namespace: namespace.into(),
                name: name.into(),
                owners,
                finalizers,
                deleted_at: (uid == "dying").then(crate::model::Time::default),
                ..Object::default()
            };
            graph.insert(&resources[kind], Arc::new(object));
        }
        let absent = Failure { subject: Some(("widgets".into(), "gone".into())), ..Failure::refused(404, "") };
        graph.record_lookup(&resources[0], &"ns".into(), &reference("gone"), Reply::Failed(absent)).unwrap();
        graph
    }

    fn find(graph: &Graph, uid: &str) -> Item {
        graph.items().find(|item| item.object.uid == uid.into()).unwrap()
    }

    fn plan(objects: &str, targets: &str, policy: Propagation) -> String {
        let graph = graph(objects);
        let targets = Vec::from_iter(targets.split(' ').map(|uid| find(&graph, uid)));
        let describe = |Outcome { item, fate }| match fate {
            Fate::Deleted(waits) => {
                format!("-{}{}", item.object.uid, waits.iter().map(|each| format!("+{each}")).collect::<String>())
            }
            other => format!("{}:{}", item.object.uid, format!("{other:?}").split('(').next().unwrap()),
        };
        graph.plan_all(&targets, policy).into_iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn plans() {
        use Propagation::{Background, Foreground, Orphan};
        let table = [
            ("a; b a; c b; x; y x", "a", Background, "-a -b -c"),
            ("a; b a; c b", "a", Orphan, "-a b:Orphaned"),
            ("a; x; b a x; c b", "a", Foreground, "-a b:Survives"),
            ("a; b+hold a; c b", "a", Background, "-a -b+hold -c"),
            ("a; b+orphan a; c b", "a", Background, "-a -b c:Orphaned"),
            ("a; b+orphan a; c b", "a", Foreground, "-a -b -c"),
            ("a b; b a", "a", Foreground, "-a -b"),
            ("a; b a ?", "a", Background, "-a b:Undecided"),
            ("a; b a ?", "a", Foreground, "a:Stuck b:Undecided"),
            ("a+hold; b+orphan", "ns", Background, "-ns -a+hold -b"),
            ("a+hold; b a", "crd", Background, "-crd -a+hold -b"),
            ("dying+hold; b dying", "ns", Background, "-ns -b"),
            ("a; dying+hold a; b dying", "a", Background, "-a"),
            ("a; b+foregroundDeletion a b", "ns", Background, "-ns -a -b"),
            ("a; b; c a b; d c", "a b", Background, "-a -b -c -d"),
            ("a; b; x; c a b x", "a b a", Foreground, "-a -b c:Survives"),
            ("a; b a; c a b", "a b", Orphan, "-a -b c:Orphaned"),
            ("a gone; b a; c b", "a", Background, "-a -b -c"),
            ("a gone; b a; c b", "a", Orphan, "-a b:Orphaned"),
            ("a gone; b a", "ns", Background, "-ns -a -b"),
            ("a; dying+hold; b a dying", "a", Background, "-a -b"),
            ("a; dying+hold; m dying; n m; b a n", "a", Background, "-a -b"),
            ("a; dying+hold+orphan; m dying; b a m", "a", Background, "-a b:Survives"),
            ("a; m gone; b a m", "a", Background, "-a -b"),
            ("a; m n; n m; b a m", "a", Background, "-a b:Survives"),
        ];
        for (objects, target, policy, expected) in table {
            assert_eq!(plan(objects, target, policy), expected, "{policy:?} of {target} among {objects}");
            if objects.ends_with("b a m") || objects.ends_with("b a n") {
                let graph = graph(objects);
                let walked = graph.predict(&find(&graph, target), Some(policy), &|_| false).prediction.doomed;
                assert_eq!(walked.len(), expected.matches('-').count(), "the walk among {objects}");
            }
        }
    }

    /// Only an `orphan` finalizer makes the outcome depend on the order of work.
    #[test]
    fn the_walk_takes_what_the_controllers_take() {
        for seed in 0..1500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let finalizers = ["", "", "+hold", "+foregroundDeletion", "+orphan"];
            let finalizers = &finalizers[..4 + usize::from(random.bool())];
            let object = |number| {
                let owners = String::from_iter((0..random.usize(..3)).map(|_| format!(" o{}", random.usize(..8))));
                format!("o{number}{}{owners}", finalizers[random.usize(..finalizers.len())])
            };
            let objects = Vec::from_iter((0..8).map(object)).join("; ");
            let graph = graph(&objects);
            let target = find(&graph, ["o0", "o0", "o0", "ns", "crd"][random.usize(..5)]);
            let policy = [Propagation::Background, Propagation::Foreground, Propagation::Orphan][random.usize(..3)];
            let outcomes = graph.plan(&target, policy).into_iter().filter(|each| matches!(each.fate, Fate::Deleted(_)));
            let planned = BTreeSet::from_iter(outcomes.map(|each| each.item.object.name.clone()));
            let doomed = graph.predict(&target, Some(policy), &|_| false).prediction.doomed;
            let walked = BTreeSet::from_iter(doomed.iter().map(|each| each.object.name.clone()));
            let agree = if objects.contains("orphan") { walked.is_superset(&planned) } else { walked == planned };
            assert!(agree, "{policy:?} of {} among {objects}: {walked:?} against {planned:?}", target.object.name);
        }
    }
}
