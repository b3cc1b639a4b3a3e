//! The namespace controller's brake. It needs no record: a held namespace says so in its conditions, and has its own
//! confirmation.

use std::time::Duration;

use super::{NamespaceDeleter, Step};
use crate::controllers::brake::{self, CASCADE_HELD, HELD_WORDS};
use crate::controllers::namespace::NAME;
use crate::engine::{Context, WaitType};
use crate::model::{CONFIRM_ANNOTATION, NamespaceState, PROTECT_LABEL, Policy};
use crate::store::{KindObject, ObjectKey};

pub(crate) const HELD: WaitType = WaitType::new(NAME, CASCADE_HELD).after(Duration::ZERO);

impl NamespaceDeleter {
    /// The step to take instead of emptying the namespace, if it is not to be emptied now.
    pub(super) fn apply_brake(&mut self, cx: &mut Context, policy: &Policy, contents: &[KindObject]) -> Option<Step> {
        let namespace = self.namespace.clone();
        self.has_passed_brake |= self.finalized || !brake::is_on(policy) || namespace.marks.is_confirmed;
        self.kept = if namespace.marks.is_protected && !self.finalized {
            Some(format!("the namespace is kept, because it has the label {PROTECT_LABEL}=true"))
        } else if self.has_passed_brake {
            None
        } else if brake::can_judge(cx, policy) {
            let kind = cx.kinds.resource(self.kind)?;
            let objection =
                brake::objection(policy, &brake::predict(cx, |walk| walk.delete(kind, &namespace, None)), 0);
            // Someone may be saving its objects one by one, so it stays held when it shrinks.
            let mut conditions = NamespaceState::of(&namespace).into_iter().flat_map(|state| &state.conditions);
            self.was_held |= objection.is_some() || conditions.any(|each| each.message.contains(HELD_WORDS));
            let objection = objection.or_else(|| self.was_held.then(|| "it broke a rule when it began".into()));
            let release = format!(
                "kubectl annotate namespace {} {CONFIRM_ANNOTATION}={} --overwrite",
                namespace.name, namespace.uid
            );
            let objection = objection.filter(|_| !brake::has_release_record(cx, &namespace.uid));
            objection.map(|words| format!("the deletion is {HELD_WORDS}, because {words}. To let it go on: {release}"))
        } else {
            return Some(Step::Wait);
        };
        cx.set_wait(&ObjectKey::of(self.kind, &namespace), HELD, self.kept.clone());
        self.has_passed_brake |= self.kept.is_none();
        self.kept.is_some().then(|| self.report(cx, contents))
    }
}
