//! What the controllers share.

use std::sync::Arc;

use crate::engine::barrier::Barrier;
use crate::engine::event_recorder::EventRecorder;
use crate::engine::waits::{WaitType, Waits};
use crate::model::{GroupResource, Object, Settings, Time, Warning};
use crate::store::{Delta, Index, KindId, Kinds, ObjectKey};

pub(crate) struct SharedState {
    pub(crate) kinds: Kinds,
    pub(crate) index: Index,
    pub(crate) barrier: Barrier,
    pub(crate) recorder: EventRecorder,
    pub(crate) waits: Waits,
    pub(crate) random: fastrand::Rng,
    /// The last reading of the wall clock, after the moment at which it was taken.
    pub(crate) wall_clock: (Time, Time),
}

impl SharedState {
    pub(crate) fn new(settings: &Settings, seed: u64) -> Self {
        let ((kinds, index, waits), barrier) = (Default::default(), Barrier::new(settings));
        let (recorder, random) = (EventRecorder::new(settings.dry_run), fastrand::Rng::with_seed(seed));
        Self { kinds, index, barrier, recorder, waits, random, wall_clock: Default::default() }
    }

    pub(crate) fn at(&mut self, now: Time) -> Context<'_> {
        let Self { kinds, index, barrier, recorder, waits, random, wall_clock: (read_at, reading) } = self;
        Context { now, wall_clock: *reading + now.since(*read_at), kinds, index, barrier, recorder, waits, random }
    }
}

/// A controller's view of what is shared: it reads the kinds and the index, and changes neither.
pub(crate) struct Context<'a> {
    pub(crate) now: Time,
    /// To compare with the times in objects. Unlike `now`, it can step either way.
    pub(crate) wall_clock: Time,
    pub(crate) kinds: &'a Kinds,
    pub(crate) index: &'a Index,
    pub(crate) barrier: &'a mut Barrier,
    recorder: &'a mut EventRecorder,
    waits: &'a mut Waits,
    pub(crate) random: &'a mut fastrand::Rng,
}

impl Context<'_> {
    /// Says what an object waits for or, with `None`, that it no longer does.
    pub(crate) fn set_wait(&mut self, key: &ObjectKey, wait_type: WaitType, message: Option<String>) {
        match message.filter(|_| self.index.contains(key)) {
            Some(message) => self.waits.begin(self.now, key, wait_type, message),
            None => self.waits.end(key, wait_type.reason),
        }
    }

    /// The object that `delta` is about, as it was last seen, if it is of this kind.
    pub(crate) fn changed_object<'d>(&self, delta: &'d Delta, kind: GroupResource) -> Option<&'d Arc<Object>> {
        delta.latest().filter(|_| self.kinds.resource(delta.key.kind).is_some_and(|resource| kind.matches(resource)))
    }

    pub(crate) fn warn(&mut self, kind: KindId, object: &Arc<Object>, reason: &'static str, message: String) {
        if let Some(resource) = self.kinds.resource(kind).cloned() {
            self.recorder.push(Warning { resource, object: object.clone(), reason, message, at: self.now });
        }
    }
}
