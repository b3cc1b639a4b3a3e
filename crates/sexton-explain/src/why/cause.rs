//! What the search finds.

use serde::Serialize;
use sexton_core::explain::Item;

use crate::ObjectRef;

/// One node of the tree of causes.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cause {
    /// Its depth in the tree. It explains the nearest earlier cause whose depth is one less.
    pub depth: usize,
    /// What sort of cause it is.
    #[serde(rename = "cause")]
    pub kind: CauseKind,
    /// The details, in words.
    pub message: String,
    /// The object that it is about, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    /// For [`CauseKind::Deleting`]: how long ago the deletionTimestamp passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck_seconds: Option<u64>,
    /// What to do about it, with the safest first.
    pub fixes: Vec<Fix>,
}

/// What sort of cause it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub enum CauseKind {
    /// An object on the way to a root cause, which is being deleted.
    Deleting,
    /// An object on the way to a root cause, which is not being deleted.
    NotDeleting,
    /// An object that an earlier cause has explained.
    Repeated,
    /// A count of further objects in the same state.
    More,
    /// Another controller's finalizer is still on the object.
    Finalizer,
    /// A foreground deletion waits for its blocking dependents.
    Dependents,
    /// A foreground deletion waits for itself, through its dependents.
    Cycle,
    /// An orphaning deletion waits for the dependents that still refer to the object.
    Orphaning,
    /// A CRD waits for the objects of its kind.
    Content,
    /// A namespace's other objects will be deleted after its pods.
    PodsFirst,
    /// What the namespace controller last reported in the namespace's status.
    Condition,
    /// An APIService is unavailable, so its kinds cannot be listed.
    #[serde(rename = "UnavailableAPI")]
    UnavailableApi,
    /// A CRD's conversion webhook fails, so its objects cannot be listed.
    ConversionWebhook,
    /// An admission webhook denies the write that is needed, or fails on it.
    AdmissionWebhook,
    /// Something else in the API server refuses the write that is needed.
    Refused,
    /// The write could not be tried as a dry run, and the rules of these webhooks match it.
    PossibleWebhook,
    /// A claim or a volume still has its protection finalizer.
    Protection,
    /// A pod uses the claim.
    ClaimInUse,
    /// A claim is bound to the volume.
    VolumeInUse,
    /// The pod's grace period has not ended.
    GracePeriod,
    /// The pod's node does not exist.
    LostNode,
    /// The pod's node is not ready.
    UnreadyNode,
    /// The pod's grace period is over, but the kubelet has not ended it.
    Kubelet,
    /// Nothing blocks the deletion, but no controller has acted on it.
    NoController,
    /// The object has nothing left that would keep it.
    NothingHolds,
    /// The cause may be among what could not be read.
    Unreadable,
    /// An owner of an object that is not being deleted.
    Owner,
    /// An owner cannot be looked up, so the garbage collector leaves the object alone.
    UndecidedOwner,
    /// The object has no owner, so it stays until someone deletes it.
    NoOwner,
}

/// A command that removes a cause, or helps to.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Fix {
    /// What the command is for. For a last resort: what it gives up.
    pub effect: String,
    /// A line for a shell, in which every name is quoted.
    pub command: String,
    /// Whether it can lose data or leak resources.
    pub last_resort: bool,
}

impl Cause {
    pub(super) fn new(kind: CauseKind, message: impl Into<String>) -> Self {
        Self { depth: 0, kind, message: message.into(), object: None, stuck_seconds: None, fixes: Vec::new() }
    }

    pub(super) fn about(self, item: &Item) -> Self {
        self.about_ref(ObjectRef::of(item))
    }

    pub(super) fn about_ref(self, object: ObjectRef) -> Self {
        Self { object: Some(object), ..self }
    }

    pub(super) fn fix(mut self, effect: impl Into<String>, command: String) -> Self {
        self.fixes.push(Fix { effect: effect.into(), command, last_resort: false });
        self
    }

    pub(super) fn last_resort(mut self, loss: impl Into<String>, command: String) -> Self {
        self.fixes.push(Fix { effect: loss.into(), command, last_resort: true });
        self
    }
}

/// As in `1 object` and `2 objects`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
