//! The writes to the namespace itself: its conditions while it waits, and its finalizer once it is empty.

use std::time::Duration;

use super::{NamespaceDeleter, Step};
use crate::controllers::namespace::NAME;
use crate::controllers::namespace::conditions::Obstacles;
use crate::engine::{Context, ReadGap, WaitType};
use crate::model::{Edit, Name, NamespaceState, Time};
use crate::store::{KindObject, ObjectKey};

/// The entry of `spec.finalizers` that is ours to take off.
const FINALIZER: &str = "kubernetes";

/// Conditions are written at most this often, and not at all for a namespace that empties sooner.
pub(super) const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// A namespace that has waited this long gets an Event.
pub(super) const EVENT_DELAY: Duration = Duration::from_secs(2);
pub(crate) const WAITING: WaitType = WaitType::new(NAME, "NamespaceDeletionWaiting").after(Duration::ZERO);

impl NamespaceDeleter {
    pub(super) fn finish(&mut self, cx: &mut Context) -> Step {
        let namespace = self.namespace.clone();
        cx.set_wait(&ObjectKey::of(self.kind, &namespace), WAITING, None);
        let Some(state) = NamespaceState::of(&namespace) else { return Step::Wait };
        let others: Vec<Name> = state.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).cloned().collect();
        let conditions = Obstacles::default().apply_to(cx.now, &state.conditions);
        // Nobody will read the conditions of a namespace that goes with this write.
        let stays = !others.is_empty() || !namespace.finalizers.is_empty();
        if stays && conditions != state.conditions {
            self.write(cx.now, Edit::Conditions(conditions))
        } else if others.len() < state.finalizers.len() {
            self.write(cx.now, Edit::Finalize(others))
        } else {
            Step::Wait
        }
    }

    fn write(&mut self, now: Time, edit: Edit) -> Step {
        if now < self.write_at {
            self.wake_by(self.write_at);
            return Step::Wait;
        }
        Step::Write(edit)
    }

    pub(super) fn report(&mut self, cx: &mut Context, contents: &[KindObject]) -> Step {
        let mut obstacles = Obstacles::default();
        obstacles.stale_groups.extend(cx.kinds.stale.iter().cloned());
        obstacles.content_errors.extend(self.errors.values().chain(&self.kept).cloned());
        for gap in &self.gaps {
            match gap {
                ReadGap::StaleGroup(group) => _ = obstacles.stale_groups.insert(group.clone()),
                ReadGap::List(_, failure) | ReadGap::RemovedKind(failure) => {
                    obstacles.content_errors.push(failure.message.clone())
                }
                other => obstacles.discovery_error = Some(other.to_string()),
            }
        }
        let with_kinds =
            || contents.iter().filter_map(|KindObject { kind, object }| Some((cx.kinds.resource(*kind)?, object)));
        with_kinds().for_each(|(resource, object)| obstacles.count(resource, object));

        let holder = with_kinds().min_by_key(|(_, object)| (object.finalizers.is_empty(), &object.name));
        let message = match (holder, self.gaps.first()) {
            _ if let Some(why) = &self.kept => why.clone(),
            (Some((resource, object)), _) if object.finalizers.is_empty() => {
                format!("waiting for {resource}/{} to go", object.name)
            }
            (Some((resource, object)), _) => {
                format!("waiting for {resource}/{}, which is held by {}", object.name, object.finalizers.join(", "))
            }
            (None, Some(gap)) => format!("waiting to prove that the namespace is empty: {gap}"),
            // Only the settle time is left.
            (None, None) => return Step::Wait,
        };
        if cx.now >= self.began + EVENT_DELAY {
            cx.set_wait(&ObjectKey::of(self.kind, &self.namespace), WAITING, Some(message));
        } else {
            self.wake_by(self.began + EVENT_DELAY);
        }

        let existing = NamespaceState::of(&self.namespace).map(|state| state.conditions.as_slice()).unwrap_or_default();
        let conditions = obstacles.apply_to(cx.now, existing);
        if conditions == existing {
            return Step::Wait;
        }
        if cx.now < self.report_at {
            self.wake_by(self.report_at);
            return Step::Wait;
        }
        self.report_at = cx.now + REPORT_INTERVAL;
        self.write(cx.now, Edit::Conditions(conditions))
    }
}
