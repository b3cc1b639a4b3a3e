//! What the controllers share.

use std::sync::Arc;

use crate::barrier::Barrier;
use crate::index::{Index, Key};
use crate::kinds::Kinds;
use crate::outbox::Outbox;
use crate::waits::{Topic, Waits};
use crate::{KindId, Object, Settings, Time, Warning};

pub(crate) struct Shared {
    pub(crate) kinds: Kinds,
    pub(crate) index: Index,
    pub(crate) barrier: Barrier,
    pub(crate) outbox: Outbox,
    pub(crate) waits: Waits,
    pub(crate) random: fastrand::Rng,
}

impl Shared {
    pub(crate) fn new(settings: &Settings, seed: u64) -> Self {
        let ((kinds, index, waits), barrier) = (Default::default(), Barrier::new(settings));
        let (outbox, random) = (Outbox::new(settings.dry_run), fastrand::Rng::with_seed(seed));
        Self { kinds, index, barrier, outbox, waits, random }
    }

    pub(crate) fn at(&mut self, now: Time) -> Context<'_> {
        let Self { kinds, index, barrier, outbox, waits, random } = self;
        Context { now, kinds, index, barrier, outbox, waits, random }
    }
}

/// A controller's view of what is shared: it reads the kinds and the index, and changes neither.
pub(crate) struct Context<'a> {
    pub(crate) now: Time,
    pub(crate) kinds: &'a Kinds,
    pub(crate) index: &'a Index,
    pub(crate) barrier: &'a mut Barrier,
    outbox: &'a mut Outbox,
    waits: &'a mut Waits,
    pub(crate) random: &'a mut fastrand::Rng,
}

impl Context<'_> {
    /// Says what an object waits for or, with `None`, that it no longer does.
    pub(crate) fn set_wait(&mut self, key: &Key, topic: Topic, message: Option<String>) {
        match message.filter(|_| self.index.get(key).is_some()) {
            Some(message) => self.waits.begin(self.now, key, topic, message),
            None => self.waits.end(key, topic.reason),
        }
    }

    pub(crate) fn warn(&mut self, kind: KindId, object: &Arc<Object>, reason: &'static str, message: String) {
        if let Some(resource) = self.kinds.resource(kind).cloned() {
            self.outbox.push(Warning { resource, object: object.clone(), reason, message, at: self.now });
        }
    }
}
