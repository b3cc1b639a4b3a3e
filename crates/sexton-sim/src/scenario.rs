//! What users do and what goes wrong, drawn from a seed.
//!
//! Actions name places and not objects, so each still means something when the shrinker drops the ones before it.

use std::time::Duration;

use fastrand::Rng;
use sexton_core::Propagation;

use crate::store::{FOREGROUND, ORPHAN};
use crate::{Kind, Place, reaping};

pub(crate) const HOLD: &str = "sim.test/hold";

/// Few, so that names are often reused.
pub(crate) const NAMESPACES: [&str; 2] = ["a", "b"];
const NAMES: [&str; 3] = ["x", "y", "z"];

/// More objects of one kind than the barrier would simply list.
const BALLAST: usize = 26;

/// How a reference misdescribes its owner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    Uid,
    Name,
    Kind,
    UnknownKind,
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub(crate) owner: Place,
    pub(crate) blocks: bool,
    pub(crate) flaw: Option<Flaw>,
}

#[derive(Clone, Debug)]
pub(crate) struct Creation {
    pub(crate) place: Place,
    pub(crate) owners: Vec<Reference>,
    pub(crate) finalizers: Vec<&'static str>,
    pub(crate) cpu: i64,
    /// The time in webhooks, before the quota is charged, and from then until it is stored.
    pub(crate) delays: (Duration, Duration),
    /// Whether it fails after being charged.
    pub(crate) fails: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Create(Creation),
    Reparent(Place, Vec<Reference>),
    Delete(Place, Option<Propagation>),
    Release(Place),
    Touch(Place),
    /// Puts the protecting label on, or takes it off.
    Protect(Place, bool),
    /// Confirms the object's own deletion and that of its first owner, or rescues that owner's dependents.
    Decide(Place, bool),
    /// From now on, whatever is there changes faster than a round trip.
    KeepBusy(Place),
    /// Every watch gets a bookmark, after a write to a kind that nobody watches.
    Bookmarks,
    SetQuota(&'static str, Vec<(&'static str, i64)>),
    /// Creates the kind's CRD, or moves it to its other version.
    Define(Kind),
    Undefine(Kind),
    Reaping(reaping::Action),
    Fault(Fault),
}

/// A fault lasts for its duration. `usize` is one of the two processes.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// One watch falls this far behind.
    Lag(usize, Kind, Duration),
    /// One watch loses its events and lists again, with or without saying that it failed.
    Relist(usize, Kind, Duration, bool),
    /// Discovery trails every change by this long from now on.
    StaleDiscovery(Duration),
    /// The kind answers with this status. For the aggregated kind, its API is down.
    Refuse(Kind, u16, Duration),
    /// This share of requests is refused, lost, slow, or loses its reply.
    Flaky(f64, Duration),
    /// The process is killed and started again after this many more requests.
    Crash(usize, u32),
    /// The server closes connections gracefully: this share of requests is sent again, and watches move.
    GoAway(f64, Duration),
    /// Every connection of the process is reset.
    Reset(usize),
    /// The kind's requests get no answer.
    Hang(Kind, Duration),
    /// The kind answers with this status until all else has healed and settled.
    Break(Kind, u16),
    /// etcd forgets its history, and so do the watch caches.
    Compact,
    /// A backup of etcd is taken.
    Backup,
    /// The servers are down for this long, and come back with the backup. The revision has then caught up, or not.
    Restore(Duration, bool),
    /// Which processes believe that they lead.
    Leaders([bool; 2]),
}

/// One run's input.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) seed: u64,
    /// Whether claims, volumes and pods on nodes occur, with their controllers.
    pub(crate) has_storage: bool,
    /// The brake's limit, if it is on.
    pub(crate) max_deleted: Option<usize>,
    /// The threshold for finished pods, if this is a scenario about reaping.
    pub(crate) pod_threshold: Option<usize>,
    /// Each after its pause.
    pub(crate) actions: Vec<(Duration, Action)>,
}

struct Generator {
    random: Rng,
    kinds: Vec<Kind>,
    /// Where objects were put, so that most references and deletes find one.
    used: Vec<Place>,
    ballast: Option<Kind>,
    /// Whether the only fault is GOAWAY, which must cost no proof.
    only_goaway: bool,
}

impl Scenario {
    /// The scenario of a seed. One in four has no faults, and must then converge without any retry timer.
    pub fn generate(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        if seed % 8 == 4 {
            return Self::about_reaping(seed, random);
        }
        // Each seed leaves some kinds and actions out, which makes the rest meet more often.
        let optional =
            [Kind::Pod, Kind::Secret, Kind::ClusterRole, Kind::Widget, Kind::Gadget, Kind::Thing, Kind::Event];
        let mut kinds: Vec<_> = optional.into_iter().filter(|_| random.bool()).chain([Kind::ConfigMap]).collect();
        let (has_storage, only_goaway) = (random.u8(..8) == 0, random.u8(..8) == 0);
        kinds.extend(
            [Kind::Pod, Kind::PersistentVolumeClaim, Kind::PersistentVolume].into_iter().filter(|_| has_storage),
        );
        let ballast = (random.u8(..8) == 0).then(|| kinds[random.usize(..kinds.len())]);
        let mut weights =
            [12, 3, 7, 2, 2, 2, 2, 2].map(|weight| if weight > 3 || random.u8(..4) > 0 { weight } else { 0 }).to_vec();
        weights.push([0, 2, 4, 8][random.usize(..4)]);
        let (length, tempo) = (random.usize(10..70), [3, 30, 300][random.usize(..3)]);
        let mut generator = Generator { random, kinds, used: Vec::new(), ballast, only_goaway };

        let mut actions: Vec<Action> = NAMESPACES.map(|name| generator.plain(Place::of_namespace(name))).into();
        actions.extend(
            generator
                .kinds
                .iter()
                .filter(|kind| kind.is_custom() && generator.random.u8(..4) > 0)
                .map(|kind| Action::Define(*kind)),
        );
        let fill = |kind| (0..BALLAST).map(move |n| Place::new(kind, NAMESPACES[0], &format!("ballast-{n}")));
        actions.extend(ballast.into_iter().flat_map(fill).map(|place| generator.plain(place)));
        for _ in 0..length {
            if weights.last() > Some(&0) && !only_goaway && generator.one_in(16) {
                actions.extend(generator.race());
            }
            actions.push(generator.action(&weights));
        }
        let pause = |random: &mut Rng| {
            Duration::from_millis(if random.u8(..12) == 0 { random.u64(..4000) } else { random.u64(..tempo) })
        };
        let mut actions: Vec<_> = actions.into_iter().map(|action| (pause(&mut generator.random), action)).collect();
        if generator.one_in(8) {
            let at = generator.random.usize(NAMESPACES.len()..=actions.len());
            actions.splice(at..at, generator.short_lived());
        }
        // Drawn last, so that the other actions of a seed do not depend on it.
        let max_deleted = (seed % 5 == 4).then(|| generator.random.usize(1..4));
        for _ in 0..max_deleted.map_or(0, |_| generator.random.usize(..8)) {
            let (at, place) = (generator.random.usize(NAMESPACES.len()..=actions.len()), generator.used_place());
            let place = if generator.one_in(8) { Place::of_namespace(NAMESPACES[0]) } else { place };
            let action = if generator.one_in(2) {
                Action::Protect(place, !generator.one_in(4))
            } else {
                Action::Decide(place, generator.one_in(2))
            };
            actions.insert(at, (Duration::ZERO, action));
        }
        Self { seed, has_storage, max_deleted, pod_threshold: None, actions }
    }

    fn about_reaping(seed: u64, random: Rng) -> Self {
        let kinds = vec![Kind::Pod, Kind::Node, Kind::Job];
        let mut generator = Generator { random, kinds, used: Vec::new(), ballast: None, only_goaway: false };
        let mut actions = vec![(Duration::ZERO, generator.plain(Place::of_namespace(NAMESPACES[0])))];
        let has_faults = !generator.one_in(4);
        for _ in 0..generator.random.usize(10..60) {
            let is_fault = has_faults && generator.one_in(5);
            let action = if is_fault { Action::Fault(generator.fault()) } else { reaping::draw(&mut generator.random) };
            // Long enough at times for a quarantine to end.
            let longest = generator.pick(&[10, 10, 300, 300, 3_000, 45_000]);
            actions.push((Duration::from_millis(generator.random.u64(..longest)), action));
        }
        Self { seed, has_storage: false, max_deleted: None, pod_threshold: Some(generator.random.usize(..4)), actions }
    }

    pub(crate) fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.actions.iter().filter_map(|(_, action)| if let Action::Fault(fault) = action { Some(fault) } else { None })
    }
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn span(&mut self) -> Duration {
        let longest = self.pick(&[100, 2_000, 20_000]);
        Duration::from_millis(self.random.u64(1..longest))
    }

    fn kind(&mut self) -> Kind {
        self.kinds[self.random.usize(..self.kinds.len())]
    }

    fn any_place(&mut self) -> Place {
        let namespace = NAMESPACES[usize::from(self.one_in(4))];
        Place::new(self.kind(), namespace, self.pick(&NAMES))
    }

    fn used_place(&mut self) -> Place {
        if self.used.is_empty() { self.any_place() } else { self.used[self.random.usize(..self.used.len())].clone() }
    }

    fn references(&mut self) -> Vec<Reference> {
        let reference = |this: &mut Self| Reference {
            owner: this.used_place(),
            blocks: !this.one_in(3),
            flaw: this.one_in(12).then(|| this.pick(&[Flaw::Uid, Flaw::Name, Flaw::Kind, Flaw::UnknownKind])),
        };
        (0..self.pick(&[0, 1, 1, 1, 2, 3])).map(|_| reference(self)).collect()
    }

    fn plain(&self, place: Place) -> Action {
        Action::Create(Creation {
            place,
            owners: Vec::new(),
            finalizers: Vec::new(),
            cpu: 0,
            delays: Default::default(),
            fails: false,
        })
    }

    fn creation(&mut self) -> Creation {
        let place = if self.one_in(5) { self.used_place() } else { self.any_place() };
        let policy = self.one_in(8).then(|| self.pick(&[ORPHAN, FOREGROUND]));
        let finalizers =
            policy.into_iter().chain(self.one_in(5).then_some(HOLD)).filter(|_| place.kind != Kind::Event).collect();
        let in_webhooks = if self.one_in(10) { self.span() } else { Duration::ZERO };
        let in_storage = Duration::from_millis(if self.one_in(4) { self.random.u64(..900) } else { 0 });
        let owners = self.references();
        self.used.push(place.clone());
        Creation {
            place,
            owners,
            finalizers,
            cpu: self.random.i64(0..4),
            delays: (in_webhooks, in_storage),
            fails: self.one_in(20),
        }
    }

    fn action(&mut self, weights: &[u32]) -> Action {
        let mut draw = self.random.u32(..weights.iter().sum::<u32>());
        let chosen = weights.iter().position(|weight| draw.checked_sub(*weight).map(|rest| draw = rest).is_none());
        let policies = [None, Some(Propagation::Background), Some(Propagation::Foreground), Some(Propagation::Orphan)];
        let (namespace, custom) = (self.pick(&NAMESPACES), self.pick(&[Kind::Widget, Kind::Gadget]));
        match chosen {
            Some(0) => Action::Create(self.creation()),
            Some(1) => Action::Reparent(self.used_place(), self.references()),
            Some(2) => Action::Delete(self.used_place(), self.pick(&policies)),
            Some(3) if self.random.bool() => Action::Release(self.used_place()),
            Some(3) if self.one_in(3) => Action::Bookmarks,
            Some(3) if self.random.bool() => Action::KeepBusy(self.used_place()),
            Some(3) => Action::Touch(self.used_place()),
            Some(4) if self.random.bool() => Action::Delete(Place::of_namespace(namespace), None),
            Some(4) => self.plain(Place::of_namespace(namespace)),
            Some(5) if self.one_in(6) => Action::Delete(Place::new(Kind::ResourceQuota, namespace, "quota"), None),
            Some(5) => {
                let names = ["configmaps", "cpu", "count/pods", "count/widgets.sim.test"];
                let limit = |this: &mut Self, name| this.random.bool().then(|| (name, this.limit(name, 1..6)));
                Action::SetQuota(namespace, names.into_iter().filter_map(|name| limit(self, name)).collect())
            }
            Some(6) if self.one_in(3) => Action::Undefine(custom),
            Some(6) => Action::Define(custom),
            Some(7) => {
                let place = self.used_place();
                self.plain(place)
            }
            _ => Action::Fault(self.fault()),
        }
    }

    fn limit(&mut self, entry: &str, room: std::ops::Range<i64>) -> i64 {
        let (kind, each) = crate::admission::measure(entry, 0);
        self.random.i64(room) + if Some(kind) == self.ballast { each * BALLAST as i64 } else { 0 }
    }

    /// Objects that come and go one at a time, under a quota that has had time to settle.
    fn short_lived(&mut self) -> Vec<(Duration, Action)> {
        let (entry, millis) = (self.pick(&["configmaps", "count/pods", "cpu"]), Duration::from_millis);
        let mut actions = vec![(millis(0), Action::SetQuota(NAMESPACES[0], vec![(entry, self.limit(entry, 2..8))]))];
        for n in 0..self.random.u64(5..15) {
            let place = Place::new(crate::admission::measure(entry, 0).0, NAMESPACES[0], &format!("job-{n}"));
            let (owners, finalizers, delays) = Default::default();
            let creation =
                Creation { place: place.clone(), owners, finalizers, cpu: 1, delays, fails: self.one_in(30) };
            actions.push((millis(if n == 0 { 9000 } else { self.random.u64(100..300) }), Action::Create(creation)));
            actions.push((millis(self.random.u64(1..50)), Action::Delete(place, None)));
        }
        actions
    }

    /// A fault together with the actions that it endangers, which chance alone seldom brings together.
    fn race(&mut self) -> Vec<Action> {
        let (owner, dependent, span) = (self.any_place(), self.any_place(), self.span());
        let blind = |this: &mut Self, kind| {
            Action::Fault(this.pick(&[
                Fault::Lag(0, kind, span),
                Fault::Relist(0, kind, span, true),
                Fault::Refuse(kind, 503, span),
                Fault::Hang(kind, span),
            ]))
        };
        let reference = Reference { owner: owner.clone(), blocks: true, flaw: None };
        let adopt = [
            self.plain(owner.clone()),
            self.plain(dependent.clone()),
            Action::Reparent(dependent.clone(), vec![reference]),
        ];
        let delete = |policy| Action::Delete(owner.clone(), Some(policy));
        let namespace = Place::of_namespace(NAMESPACES[0]);
        self.used.extend([owner.clone(), dependent.clone()]);
        match self.random.u8(..6) {
            4 => {
                let policy = self.pick(&[Propagation::Background, Propagation::Foreground, Propagation::Orphan]);
                let undone =
                    [Action::Fault(Fault::Backup), blind(self, dependent.kind), delete(policy), self.restore()];
                adopt.into_iter().chain(undone).collect()
            }
            5 => {
                let outage = Action::Fault(Fault::Refuse(dependent.kind, 429, Duration::from_secs(20)));
                let crash = Action::Fault(Fault::Crash(0, self.random.u32(20..120)));
                [outage].into_iter().chain(adopt).chain([delete(Propagation::Orphan), crash]).collect()
            }
            0 => [blind(self, dependent.kind)].into_iter().chain(adopt).chain([delete(Propagation::Orphan)]).collect(),
            1 => adopt
                .into_iter()
                .chain([blind(self, owner.kind), delete(Propagation::Background), self.plain(owner.clone())])
                .collect(),
            2 => {
                let flip = [blind(self, owner.kind), delete(Propagation::Foreground), delete(Propagation::Orphan)];
                adopt.clone().into_iter().chain(flip).chain(adopt).collect()
            }
            _ => {
                let rivals = Action::Fault(Fault::Leaders([true, true]));
                vec![rivals, Action::Delete(namespace, None), blind(self, Kind::Namespace)]
            }
        }
    }

    fn restore(&mut self) -> Action {
        Action::Fault(Fault::Restore(Duration::from_millis(self.random.u64(1000..5000)), self.random.bool()))
    }

    fn fault(&mut self) -> Fault {
        let process = usize::from(self.one_in(4));
        let kind = if self.one_in(4) { self.pick(&Kind::ALL) } else { self.kind() };
        match if self.only_goaway { 10 } else { self.random.u8(..18) } {
            10 => Fault::GoAway(self.pick(&[0.02, 0.3]), self.span()),
            11 | 12 => Fault::Reset(process),
            13 => Fault::Hang(kind, self.span()),
            14 => Fault::Break(self.pick(&[Kind::Widget, Kind::Thing]), self.pick(&[403, 429, 500, 502])),
            15 => Fault::Compact,
            16 => Fault::Backup,
            17 => Fault::Restore(Duration::from_millis(self.random.u64(1000..5000)), self.random.bool()),
            0 | 1 => Fault::Lag(process, kind, self.span()),
            2 | 3 => Fault::Relist(process, kind, self.span(), self.random.bool()),
            4 => Fault::StaleDiscovery(self.span()),
            5 => Fault::Refuse(kind, self.pick(&[403, 404, 429, 500, 503]), self.span()),
            6 => Fault::Flaky(self.pick(&[0.1, 0.3, 0.9]), self.span()),
            7 | 8 => Fault::Crash(process, self.random.u32(..12)),
            _ => Fault::Leaders(self.pick(&[[true, true], [true, true], [false, true], [true, false], [false, false]])),
        }
    }
}
