//! What the controllers share.

use std::sync::Arc;

use crate::barrier::Barrier;
use crate::index::Index;
use crate::kinds::Kinds;
use crate::outbox::Outbox;
use crate::{KindId, Object, Time, Warning};

pub(crate) struct Shared {
    pub(crate) kinds: Kinds,
    pub(crate) index: Index,
    pub(crate) barrier: Barrier,
    pub(crate) outbox: Outbox,
    pub(crate) random: fastrand::Rng,
}

impl Shared {
    pub(crate) fn new(seed: u64) -> Self {
        let (kinds, index, barrier, outbox) = Default::default();
        Self { kinds, index, barrier, outbox, random: fastrand::Rng::with_seed(seed) }
    }

    pub(crate) fn at(&mut self, now: Time) -> Context<'_> {
        let Self { kinds, index, barrier, outbox, random } = self;
        Context { now, kinds, index, barrier, outbox, random }
    }
}

/// A controller's view of what is shared: it reads the kinds and the index, and changes neither.
pub(crate) struct Context<'a> {
    pub(crate) now: Time,
    pub(crate) kinds: &'a Kinds,
    pub(crate) index: &'a Index,
    pub(crate) barrier: &'a mut Barrier,
    outbox: &'a mut Outbox,
    pub(crate) random: &'a mut fastrand::Rng,
}

impl Context<'_> {
    pub(crate) fn warn(&mut self, kind: KindId, object: &Arc<Object>, reason: &'static str, message: String) {
        if let Some(resource) = self.kinds.resource(kind).cloned() {
            self.outbox.push(Warning { resource, object: object.clone(), reason, message, at: self.now });
        }
    }
}
