//! What each chore needs done for one object.

use crate::context::Context;
use crate::{Detail, Edit, Name, Object, Reason, Resource, Shape, Uid};

pub(super) const DEFAULT_ACCOUNT: &str = "default";

/// A small controller without which some deletion never ends, or some create never succeeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Chore {
    ClaimProtection,
    VolumeProtection,
    /// Stands in for the kubelet, so it is for test clusters only.
    PodFinishing,
    DefaultAccounts,
}

/// The claim that a PersistentVolume is bound to.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct Binding {
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    pub(crate) uid: Uid,
}

#[derive(Debug, PartialEq)]
pub(super) enum Need {
    Nothing,
    Write(Edit, Reason),
    /// Release it, unless a live list shows a pod that uses it.
    ReleaseUnlessMounted,
    /// Release it, if a live GET proves that this claim is gone.
    ReleaseUnlessClaimed(Binding),
    CreateAccount,
}

impl Chore {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::ClaimProtection => "persistentvolumeclaim-protection-controller",
            Self::VolumeProtection => "persistentvolume-protection-controller",
            Self::PodFinishing => "pod-finisher",
            Self::DefaultAccounts => "serviceaccount-controller",
        }
    }

    /// The plural of the core kind that it works on, and of the one whose changes can give it work.
    pub(super) fn kinds(self) -> (&'static str, &'static str) {
        match self {
            Self::ClaimProtection => ("persistentvolumeclaims", "pods"),
            Self::VolumeProtection => ("persistentvolumes", "persistentvolumeclaims"),
            Self::PodFinishing => ("pods", "pods"),
            Self::DefaultAccounts => ("namespaces", "serviceaccounts"),
        }
    }

    pub(super) fn wants(self, resource: &Resource) -> Option<Shape> {
        let (subject, related) = self.kinds();
        let shape = if resource.is("", "persistentvolumes") { Shape::Volume } else { Shape::Metadata };
        (resource.is("", subject) || resource.is("", related)).then_some(shape)
    }

    fn finalizer(self) -> &'static str {
        if self == Self::VolumeProtection { "kubernetes.io/pv-protection" } else { "kubernetes.io/pvc-protection" }
    }

    pub(super) fn release(self, object: &Object) -> Need {
        let others = object.finalizers.iter().filter(|finalizer| *finalizer != self.finalizer());
        Need::Write(Edit::Finalizers(others.cloned().collect()), Reason::Unused)
    }

    pub(super) fn need(self, object: &Object, has_account: impl FnOnce() -> bool) -> Need {
        let protected = object.has_finalizer(self.finalizer());
        match (self, object.is_deleting()) {
            (Self::PodFinishing, _) if object.in_grace => Need::Write(Edit::DeleteNow, Reason::NoKubelet),
            (Self::DefaultAccounts, false) if !has_account() => Need::CreateAccount,
            (Self::ClaimProtection | Self::VolumeProtection, false) if !protected => {
                let finalizers = object.finalizers.iter().cloned().chain([self.finalizer().into()]);
                Need::Write(Edit::Finalizers(finalizers.collect()), Reason::Unprotected)
            }
            (Self::ClaimProtection, true) if protected => Need::ReleaseUnlessMounted,
            (Self::VolumeProtection, true) if protected => match object.detail.as_deref() {
                Some(Detail::Volume(None)) => self.release(object),
                // Without the binder, a volume stays Bound after its claim has gone.
                Some(Detail::Volume(Some(claim))) if !claim.name.is_empty() && !claim.namespace.is_empty() => {
                    Need::ReleaseUnlessClaimed(claim.clone())
                }
                _ => Need::Nothing,
            },
            _ => Need::Nothing,
        }
    }
}

pub(super) fn has_default_account(cx: &Context, namespace: &str) -> bool {
    let accounts = cx.kinds.find(&Name::default(), &"serviceaccounts".into());
    accounts
        .is_some_and(|(kind, _)| cx.index.of_kind_in(namespace, kind).any(|account| account.name == DEFAULT_ACCOUNT))
}

#[cfg(test)]
mod tests {
    use super::Chore::*;
    use super::*;
    use crate::Time;

    #[test]
    fn needs() {
        let table = [
            (ClaimProtection, "protected", "Nothing"),
            (ClaimProtection, "", "Write(Finalizers([\"other\", \"kubernetes.io/pvc-protection\"]), Unprotected)"),
            (ClaimProtection, "deleting", "Nothing"),
            (ClaimProtection, "deleting protected", "ReleaseUnlessMounted"),
            (VolumeProtection, "deleting protected", "Write(Finalizers([\"other\"]), Unused)"),
            (VolumeProtection, "deleting protected bound", "ReleaseUnlessClaimed"),
            (VolumeProtection, "protected bound", "Nothing"),
            (PodFinishing, "deleting", "Nothing"),
            (PodFinishing, "deleting grace", "Write(DeleteNow, NoKubelet)"),
            (DefaultAccounts, "", "CreateAccount"),
            (DefaultAccounts, "account", "Nothing"),
            (DefaultAccounts, "deleting", "Nothing"),
        ];
        for (chore, traits, expected) in table {
            let has = |word| traits.contains(word);
            let binding =
                has("bound").then(|| Binding { namespace: "n".into(), name: "claim".into(), uid: Uid::default() });
            let object = Object {
                finalizers: ["other"]
                    .into_iter()
                    .chain(has("protected").then(|| chore.finalizer()))
                    .map(Name::from)
                    .collect(),
                deleted_at: has("deleting").then(Time::default),
                in_grace: has("grace"),
                detail: Some(Box::new(Detail::Volume(binding))),
                ..Object::default()
            };
            let need = format!("{:?}", chore.need(&object, || has("account")));
            assert!(need.starts_with(expected), "{chore:?} {traits}: {need}");
        }
    }
}
