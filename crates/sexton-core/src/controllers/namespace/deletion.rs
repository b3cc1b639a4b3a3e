//! Deleting a batch of a namespace's objects, one request at a time for each.

use super::deleter::{NamespaceDeleter, Stage, is_half_deleted, needs_deleting, protection, with_delete_preconditions};
use super::{NamespaceController, Purpose, Task};
use crate::engine::Context;
use crate::model::{Edit, Failure, Name, Presence, Propagation, Reason, Reply, Request, Resource};
use crate::store::{KindId, KindObject};

/// A busy object is read and deleted again at once this many times, and then left for the next batch.
const IMMEDIATE_RETRIES: u32 = 5;

/// One object of a batch.
pub(super) struct Deletion {
    batch_id: u64,
    content: KindObject,
    must_read: bool,
    conflicts: u32,
}

impl NamespaceController {
    pub(super) fn handle_confirmation(
        &mut self,
        cx: &mut Context,
        name: &Name,
        batch: Vec<KindObject>,
        presence: Presence,
    ) {
        let Some(deleter) = self.deleters.get_mut(name) else { return };
        let confirmed = match presence {
            Presence::Replaced => return self.end(name),
            Presence::Present(namespace) => namespace.is_deleting(),
            Presence::Absent => deleter.sweep_until.is_some_and(|until| cx.now < until),
            Presence::Unknown(_) => false,
        };
        if !confirmed {
            (deleter.stage, deleter.not_before) = (Stage::Idle, deleter.back_off(cx));
            deleter.wake_by(cx.now);
            return self.update_timer(name);
        }
        deleter.stage = Stage::Deleting(batch.len());
        for content in batch {
            let must_read = cx
                .kinds
                .resource(content.kind)
                .is_some_and(|each| each.verbs.get && !cx.kinds.honours_preconditions(each));
            self.fair_queue.push(
                cx.now,
                name,
                content.kind,
                Task::Delete(Deletion { batch_id: deleter.batch_id, content, must_read, conflicts: 0 }),
            );
        }
    }

    fn deleter_of(&mut self, deletion: &Deletion) -> Option<&mut NamespaceDeleter> {
        let deleter = self.deleters.get_mut(&deletion.content.object.namespace);
        deleter.filter(|deleter| deleter.batch_id == deletion.batch_id && matches!(deleter.stage, Stage::Deleting(_)))
    }

    pub(super) fn start_deletion(
        &mut self,
        cx: &mut Context,
        deletion: Deletion,
    ) -> Option<(KindId, Purpose, Request)> {
        let reason =
            if self.deleter_of(&deletion)?.finalized { Reason::NamespaceGone } else { Reason::NamespaceDeleting };
        let KindObject { kind, object } = deletion.content.clone();
        let Some(resource) = cx.kinds.resource(kind).cloned() else {
            self.end_deletion(cx, &deletion, None);
            return None;
        };
        // It may have been labelled since its batch was chosen.
        if let Some(why) = protection(cx, kind, &object) {
            self.end_deletion(cx, &deletion, Some(&Failure::unreachable(format!("it is kept, because {why}"))));
            return None;
        }
        let request = match deletion.must_read {
            true => Request::Get { resource, namespace: object.namespace.clone(), name: object.name.clone() },
            false => {
                let (object, edit) =
                    (with_delete_preconditions(object, deletion.conflicts), Edit::Delete(Propagation::Background));
                Request::Write { resource, object, edit, reason }
            }
        };
        Some((kind, Purpose::Delete(deletion), request))
    }

    pub(super) fn handle_deletion(
        &mut self,
        cx: &mut Context,
        resource: &Resource,
        mut deletion: Deletion,
        reply: Reply,
    ) {
        let KindObject { kind, object } = deletion.content.clone();
        if std::mem::take(&mut deletion.must_read) {
            match reply.into_presence(resource, &object.name, &object.uid) {
                Presence::Present(current) if needs_deleting(&current) || is_half_deleted(&current) => {
                    deletion.content.object = current
                }
                Presence::Unknown(failure) => return self.end_deletion(cx, &deletion, Some(&failure)),
                _ => return self.end_deletion(cx, &deletion, None),
            }
        } else {
            let failure = reply.failure().filter(|failure| !failure.proves_absent(resource, &object.name));
            if !(failure.is_some_and(Failure::is_conflict)
                && resource.verbs.get
                && deletion.conflicts < IMMEDIATE_RETRIES)
            {
                return self.end_deletion(cx, &deletion, failure);
            }
            (deletion.must_read, deletion.conflicts) = (true, deletion.conflicts + 1);
        }
        self.fair_queue.push_urgent(cx.now, &object.namespace, kind, Task::Delete(deletion));
    }

    fn end_deletion(&mut self, cx: &mut Context, deletion: &Deletion, failure: Option<&Failure>) {
        let Some(deleter) = self.deleter_of(deletion) else { return };
        deleter.record_deletion(cx, &deletion.content, failure);
        match deleter.stage {
            Stage::Deleting(left) if left > 1 => deleter.stage = Stage::Deleting(left - 1),
            _ => deleter.end_batch(cx),
        }
        self.update_timer(&deletion.content.object.namespace);
    }
}
