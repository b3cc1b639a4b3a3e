//! What the search finds.

use std::fmt;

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
    /// What to do about it, with the safest first. The commands of a report work in the order in which it has them.
    pub fixes: Vec<Fix>,
    /// For a root cause: words for it that fit every object it holds. Causes with the same words are one finding.
    #[serde(skip)]
    pub(super) root: Option<String>,
    /// Whether a controller that runs will end this by itself, once the root causes below it are out of the way.
    #[serde(skip)]
    pub(super) resolves_itself: bool,
}

/// What sort of cause it is. It displays as it serializes.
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
    /// What a controller last reported in the object's status.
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
    /// These webhooks or policies match the write that is needed, and nothing shows whether they let it through.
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
    /// An admission policy denies the write that is needed, or cannot be evaluated.
    AdmissionPolicy,
    /// A warning that a controller has recorded about the object.
    Event,
    /// The controller that has to act is running.
    ControllerRuns,
    /// The controller that has to act exists, but does not run.
    ControllerDown,
    /// Nothing in the cluster looks like the controller that has to act.
    ControllerMissing,
    /// A finalizer stays while another object uses this one.
    InUse,
    /// A PodDisruptionBudget keeps pods on a node that is being drained.
    DisruptionBudget,
    /// The object's namespace does not exist, so the API server refuses updates of it.
    NamespaceGone,
    /// An owner is gone, but an object of the same kind and name exists, as after a restore.
    ReplacedOwner,
    /// What a Job's `ttlSecondsAfterFinished` means for it.
    TimeToLive,
    /// The object would be deleted, but it or its volume has the label `sexton/protect=true`.
    Protected,
    /// Sexton's brake holds the cascade that would delete the object.
    Held,
}

impl fmt::Display for CauseKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl CauseKind {
    /// Whether it makes the API server refuse writes, and with them other causes' fixes.
    pub(super) fn is_obstacle(self) -> bool {
        use CauseKind::*;
        matches!(self, AdmissionPolicy | AdmissionWebhook | ConversionWebhook | NamespaceGone | Refused)
    }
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
    #[serde(skip)]
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// It only reads.
    Inspect,
    Change,
    /// It deletes these objects, or lets them go. What goes with them is added to its effect.
    Release(Vec<Item>),
}

impl Fix {
    /// Whether the command writes. One that does not is for finding out more.
    pub fn changes_something(&self) -> bool {
        !matches!(self.action, Action::Inspect)
    }
}

impl Cause {
    pub(super) fn new(kind: CauseKind, message: impl Into<String>) -> Self {
        let (depth, object, stuck_seconds, fixes, root, resolves_itself) = Default::default();
        Self { depth, kind, message: message.into(), object, stuck_seconds, fixes, root, resolves_itself }
    }

    pub(super) fn about(self, object: ObjectRef) -> Self {
        Self { object: Some(object), ..self }
    }

    pub(super) fn root(self, title: impl Into<String>) -> Self {
        Self { root: Some(title.into()), ..self }
    }

    pub(super) fn inspect(self, effect: impl Into<String>, command: String) -> Self {
        self.with_fix(effect.into(), command, Action::Inspect)
    }

    /// A change that loses nothing. A script runs it without asking.
    pub(super) fn fix(self, effect: impl Into<String>, command: String) -> Self {
        self.with_fix(effect.into(), command, Action::Change)
    }

    pub(super) fn last_resort(self, loss: impl Into<String>, command: String, releases: &[Item]) -> Self {
        self.with_fix(loss.into(), command, Action::Release(releases.to_vec()))
    }

    fn with_fix(mut self, effect: String, command: String, action: Action) -> Self {
        self.fixes.push(Fix { effect, command, last_resort: matches!(action, Action::Release(_)), action });
        self
    }
}
