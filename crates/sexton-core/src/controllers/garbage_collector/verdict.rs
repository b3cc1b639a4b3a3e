//! The rule that decides whether a dependent is deleted, from the states of its owners.

use crate::model::{Cascade, Edit, Name, Object, Propagation, Reason};

/// What is known of one owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerState {
    /// It exists, even if a foreign finalizer is all that holds it.
    Alive,
    /// It is being deleted, and its dependents are to stay.
    Orphaning,
    /// It is being deleted, and its dependents are to go first.
    Foreground,
    /// It is proved not to exist.
    Absent,
    /// A GET is under way.
    Pending,
    /// Whether it exists cannot be found out now.
    Unknown,
}

/// What the collector does next with an object.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Nothing.
    Keep,
    /// Decide again when a request has been answered.
    Wait,
    /// Change or delete it.
    Write(Edit, Reason),
    /// Store a record under this name: its orphan record, or one of the brake's.
    CreateRecord(Name),
}

/// `states` has one entry for each of the object's owner references.
pub fn judge(object: &Object, states: &[OwnerState], may_have_dependents: impl FnOnce() -> bool) -> Verdict {
    use OwnerState::{Absent, Alive, Foreground, Orphaning, Pending, Unknown};
    let any = |state| states.contains(&state);
    let retain = |keep: &dyn Fn(OwnerState) -> bool, reason| {
        let kept = object.owners.iter().zip(states).filter(|(_, state)| keep(**state));
        Verdict::Write(Edit::Owners(kept.map(|(owner, _)| owner.clone()).collect()), reason)
    };

    if any(Pending) {
        Verdict::Wait
    } else if any(Orphaning) && (any(Unknown) || object.is_deleting()) {
        retain(&|state| state != Orphaning, Reason::Orphaned)
    } else if any(Orphaning) {
        // Dangling references go in the same write. If one were left as the last, the orphan would be deleted.
        retain(&|state| state == Alive, Reason::Orphaned)
    } else if any(Unknown) || object.is_deleting() || !(any(Absent) || any(Foreground)) {
        Verdict::Keep
    } else if any(Alive) {
        retain(&|state| state == Alive, Reason::OtherOwnerLives)
    } else {
        let propagation = match object.chosen_cascade() {
            _ if any(Foreground) && may_have_dependents() => Propagation::Foreground,
            Some(Cascade::Foreground) => Propagation::Foreground,
            Some(Cascade::Orphan) => Propagation::Orphan,
            None => Propagation::Background,
        };
        let reason = if any(Foreground) { Reason::OwnerDeleting } else { Reason::OwnersGone };
        Verdict::Write(Edit::Delete(propagation), reason)
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerState::*;
    use super::*;
    use crate::model::{OwnerRef, Time};

    /// `traits` may hold `deleting`, `parent` and finalizers. The references are named by their positions.
    fn outcome(traits: &str, states: &[OwnerState]) -> String {
        let object = Object {
            owners: (0..states.len()).map(|n| OwnerRef { name: n.to_string().into(), ..OwnerRef::default() }).collect(),
            finalizers: traits.split_whitespace().map(Into::into).collect(),
            deleted_at: traits.contains("deleting").then(Time::default),
            ..Object::default()
        };
        match judge(&object, states, || traits.contains("parent")) {
            Verdict::Write(Edit::Owners(kept), _) => {
                format!("owners [{}]", kept.iter().map(|owner| owner.name.as_str()).collect::<String>())
            }
            Verdict::Write(edit, _) => format!("{edit:?}"),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn verdicts() {
        let table: &[(&str, &[OwnerState], &str)] = &[
            ("", &[], "Keep"),
            ("", &[Alive], "Keep"),
            ("", &[Absent], "Delete(Background)"),
            ("parent", &[Absent, Absent], "Delete(Background)"),
            ("orphan", &[Absent], "Delete(Orphan)"),
            ("foregroundDeletion", &[Absent], "Delete(Foreground)"),
            ("", &[Foreground], "Delete(Background)"),
            ("parent", &[Foreground, Absent], "Delete(Foreground)"),
            ("parent orphan", &[Foreground], "Delete(Foreground)"),
            ("", &[Absent, Alive, Foreground], "owners [1]"),
            ("", &[Absent, Pending], "Wait"),
            ("", &[Absent, Unknown], "Keep"),
            ("", &[Absent, Alive, Unknown], "Keep"),
            ("", &[Foreground, Unknown], "Keep"),
            ("", &[Orphaning], "owners []"),
            ("", &[Absent, Orphaning, Foreground], "owners []"),
            ("", &[Alive, Orphaning], "owners [0]"),
            ("", &[Unknown, Orphaning, Absent], "owners [02]"),
            ("deleting", &[Absent], "Keep"),
            ("deleting", &[Foreground, Alive], "Keep"),
            ("deleting", &[Foreground, Orphaning], "owners [0]"),
        ];
        for (traits, states, expected) in table {
            assert_eq!(outcome(traits, states), *expected, "{traits} {states:?}");
        }
    }
}
