//! Keeps a deleted PersistentVolume until no claim is bound to it.

mod decode;

pub use self::decode::Volume;
use super::protection;
use crate::engine::{
    Action, Blocked, Context, ControllerDescriptor, KcmAccount, KcmReads, PolicyRule, Rbac, ReconcileLoop, Reconciler,
    WaitType,
};
use crate::model::{CLAIMS, ClaimRef, Detail, GroupResource, Object, Presence, Reply, Resource, Shape, VOLUMES};
use crate::store::{Delta, ObjectKey};

const NAME: &str = "persistentvolume-protection-controller";
const FINALIZER: &str = "kubernetes.io/pv-protection";

pub(super) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["pv-protection"],
    switch: |settings| &mut settings.protect_volumes,
    test_clusters_only: false,
    flags: &[],
    rbac: Rbac {
        reads: &[PolicyRule::watch("", "persistentvolumes"), PolicyRule::watch("", "persistentvolumeclaims")],
        gets: &[PolicyRule::new("", "persistentvolumeclaims", &["get"])],
        writes: &[PolicyRule::new("", "persistentvolumes", &["patch"])],
        ..Rbac::NONE
    },
    kcm_account: Some(KcmAccount {
        name: "pv-protection-controller",
        reads: KcmReads::Only(&["persistentvolumes"]),
        may_patch: false,
    }),
    decoders: &[(Shape::Volume, crate::model::decode::<Volume>)],
    watches: || Box::new(shape_for),
    new: |_| ReconcileLoop::boxed(PvProtection),
};

fn shape_for(kind: &Resource) -> Option<Shape> {
    if VOLUMES.matches(kind) { Some(Shape::Volume) } else { CLAIMS.matches(kind).then_some(Shape::Metadata) }
}

/// The claim that a volume is bound to, if any. The outer `None` means that this was not read.
fn binding(volume: &Object) -> Option<Option<&ClaimRef>> {
    volume.details().find_map(|detail| if let Detail::Volume(claim) = detail { Some(claim.as_ref()) } else { None })
}

struct PvProtection;

impl Reconciler for PvProtection {
    const KIND: GroupResource = VOLUMES;
    const WAIT: Option<WaitType> = Some(WaitType::new(NAME, protection::STILL_IN_USE));

    fn reconcile(&self, _: &Context, volume: &Object) -> Action {
        protection::protect(volume, FINALIZER, || match binding(volume) {
            Some(None) => protection::release(volume, FINALIZER),
            // Without the binder, a volume stays Bound after its claim has gone.
            Some(Some(claim)) if !claim.name.is_empty() && !claim.namespace.is_empty() => {
                Action::Get { kind: CLAIMS, namespace: claim.namespace.clone(), name: claim.name.clone() }
            }
            _ => Action::None,
        })
    }

    fn handle_read(&self, _: &Context, volume: &Object, claims: &Resource, reply: Reply) -> Result<Action, Blocked> {
        let claim = binding(volume).flatten().ok_or_else(protection::in_use)?;
        match reply.into_presence(claims, &claim.name, &claim.uid) {
            // A binding without a uid holds for whichever claim has that name.
            Presence::Replaced if claim.uid.is_missing() => Err(protection::in_use()),
            Presence::Absent | Presence::Replaced => Ok(protection::release(volume, FINALIZER)),
            Presence::Present(_) => Err(protection::in_use()),
            Presence::Unknown(failure) => Err(protection::use_unknown(failure)),
        }
    }

    fn map_change<'a>(
        &self,
        cx: &Context,
        delta: &Delta,
        unfinished: impl Iterator<Item = &'a ObjectKey>,
    ) -> Vec<ObjectKey> {
        protection::freed_by(cx, delta, CLAIMS, unfinished)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::SharedState;
    use crate::model::{Edit, Failure, Name, Reason, Settings, Time};

    fn volume(claim_uid: Option<&str>, deleting: bool) -> Object {
        let claim = claim_uid.map(|uid| ClaimRef { namespace: "shop".into(), name: "data".into(), uid: uid.into() });
        let (finalizers, deleted_at) = (["other".into(), FINALIZER.into()].into(), deleting.then(Time::default));
        Object { finalizers, deleted_at, detail: Some(Box::new(Detail::Volume(claim))), ..Object::default() }
    }

    #[test]
    fn a_deleted_volume_is_released_at_once_only_if_it_is_unbound() {
        let table = [
            (volume(None, true), Action::Write(Edit::Finalizers(vec!["other".into()]), Reason::Unused)),
            (volume(Some("a"), true), Action::Get { kind: CLAIMS, namespace: "shop".into(), name: "data".into() }),
            (volume(Some("a"), false), Action::None),
            (Object { detail: None, ..volume(None, true) }, Action::None),
        ];
        let mut shared = SharedState::new(&Settings::default(), 0);
        for (volume, expected) in table {
            assert_eq!(PvProtection.reconcile(&shared.at(Time::default()), &volume), expected, "{volume:?}");
        }
    }

    #[test]
    fn a_bound_volume_is_released_on_a_proof_that_its_claim_is_gone() {
        let claim =
            |uid: &str| Reply::Object(Arc::new(Object { name: "data".into(), uid: uid.into(), ..Object::default() }));
        let not_found = |subject| Reply::Failed(Failure { subject, ..Failure::refused(404, "") });
        let table = [
            ("a", claim("a"), false),
            ("a", claim("b"), true),
            ("", claim("b"), false),
            ("a", not_found(Some((Name::default(), "data".into()))), true),
            ("a", not_found(None), false),
        ];
        for (uid, reply, released) in table {
            let next = PvProtection.handle_read(
                &SharedState::new(&Settings::default(), 0).at(Time::default()),
                &volume(Some(uid), true),
                &Resource::default(),
                reply.clone(),
            );
            assert_eq!(next.is_ok(), released, "{uid} {reply:?}");
        }
    }
}
