//! Draws a case from a seed. It talks to no server.

use fastrand::Rng;
use sexton_core::Propagation::{Background, Foreground, Orphan};
use sexton_sim::Kind;

use crate::case::{Case, FOREGROUND, HOLD, KINDS, Mismatch, Node, ORPHAN, Reference, Step};
use crate::races::AbstractState;

/// The first objects are the namespaces. Most of the others are in the first, so that they can own each other.
const NAMESPACES: usize = 2;
const STEPS: usize = 12;
/// The first steps only add references, so that the deletes have cycles to work on.
const REFERRING_STEPS: usize = 3;
const DRAWS: usize = 100;

/// Whether controllers will run. Without them, every step has one outcome.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    WithControllers,
    WithoutControllers,
}

struct Generator {
    random: Rng,
    mode: Mode,
    case: Case,
    state: AbstractState,
}

pub(crate) fn generate(seed: u64, mode: Mode) -> Case {
    let mut random = Rng::with_seed(seed);
    let case = graph(seed, &mut random);
    let mut generator = Generator { random, mode, state: AbstractState::new(&case), case };
    for _ in 0..DRAWS {
        if generator.case.steps.len() < STEPS {
            generator.draw().map(|step| generator.offer(step));
        }
    }
    // Last, and at the same position in each case, because upstream takes seconds over both steps.
    if seed.is_multiple_of(3) && generator.case.steps.len() == STEPS {
        generator.delete_namespace();
    }
    generator.case
}

fn graph(seed: u64, random: &mut Rng) -> Case {
    let namespace = |_| Node { kind: Kind::Namespace, namespace: None, finalizers: Vec::new(), owners: Vec::new() };
    let mut case = Case { seed, nodes: (0..NAMESPACES).map(namespace).collect(), steps: Vec::new(), left_out: 0 };
    for node in NAMESPACES..NAMESPACES + random.usize(10..=14) {
        let kind = random.choice(KINDS).unwrap();
        let namespace = kind.is_namespaced().then(|| usize::from(random.u8(..6) == 0));
        let cascade = [ORPHAN, FOREGROUND].get(random.usize(..8)).copied();
        let mut finalizers: Vec<_> = cascade.into_iter().chain((random.u8(..4) == 0).then_some(HOLD)).collect();
        random.shuffle(&mut finalizers);
        case.nodes.push(Node { kind, namespace, finalizers, owners: Vec::new() });

        let first = if random.u8(..5) == 0 { 0 } else { NAMESPACES };
        let mut owners: Vec<_> = (first..node).filter(|owner| case.in_scope(node, *owner)).collect();
        random.shuffle(&mut owners);
        owners.truncate(random.choice([0, 1, 1, 1, 1, 2, 2, 3]).unwrap());
        let refer = |owner| Reference { owner, blocks: random.u8(..3) > 0, mismatch: None };
        case.nodes[node].owners = owners.into_iter().map(refer).collect();
    }
    case
}

impl Generator {
    fn draw(&mut self) -> Option<Step> {
        let items: Vec<_> = self.state.items().filter(|(node, _)| *node >= NAMESPACES).collect();
        let random = &mut self.random;
        let policy = random.choice([None, Some(Background), Some(Foreground), Some(Foreground), Some(Orphan)])?;
        let (node, item) = *random.choice(&items)?;
        let deleting: Vec<_> = items.iter().filter(|(_, item)| item.deleting).collect();
        Some(match if self.case.steps.len() < REFERRING_STEPS { 0 } else { random.u8(..10) } {
            0 => {
                let (owner, owner_item) = *random.choice(&items)?;
                // Upstream does not look at a new dependent of a waiting owner until something else changes.
                if item.deleting || owner_item.deleting || item.owners.iter().any(|each| each.owner == owner) {
                    return None;
                }
                let mismatch = [Mismatch::Uid, Mismatch::Name, Mismatch::Kind].get(random.usize(..9)).copied();
                // Most pairs are out of scope, which would crowd out the cycles.
                let wanted = self.case.in_scope(node, owner) || random.u8(..4) == 0;
                wanted.then_some(Step::Refer(node, Reference { owner, blocks: random.u8(..3) > 0, mismatch }))?
            }
            1 | 2 => Step::Delete(random.choice(deleting)?.0, policy),
            3 | 4 => {
                let (node, item) = random.choice(deleting)?;
                let finalizers: Vec<_> = item.cascade.into_iter().chain(item.held.then_some(HOLD)).collect();
                Step::Release(vec![*node], random.choice(finalizers)?)
            }
            _ => {
                let owns = self.state.items().any(|(_, other)| other.owners.iter().any(|each| each.owner == node));
                (owns || random.u8(..4) == 0).then_some(Step::Delete(node, policy))?
            }
        })
    }

    fn delete_namespace(&mut self) {
        if self.offer(Step::Delete(0, Some(Background))) {
            let held =
                self.state.items().filter(|(node, item)| item.held && self.case.nodes[*node].namespace == Some(0));
            self.offer(Step::Release(held.map(|(node, _)| node).collect(), HOLD));
        }
    }

    /// Keeps the step if it has one outcome.
    fn offer(&mut self, step: Step) -> bool {
        let next = self.state.after(&step);
        let outcome = if self.mode == Mode::WithoutControllers { Some(next) } else { next.only_outcome(&self.case) };
        let Some(outcome) = outcome else {
            self.case.left_out += 1;
            return false;
        };
        self.state = outcome;
        self.case.steps.push(step);
        true
    }
}
