//! Keeps a deleted PersistentVolumeClaim until no pod uses it.

mod decode;

pub(crate) use self::decode::Mounts;
use super::protection;
use crate::engine::{
    Action, Blocked, Context, ControllerDescriptor, KcmAccount, KcmReads, PolicyRule, Rbac, ReconcileLoop, Reconciler,
    WaitType,
};
use crate::model::{CLAIMS, Detail, GroupResource, Object, PODS, Reply, Resource, Shape};
use crate::store::{Delta, ObjectKey};

const NAME: &str = "persistentvolumeclaim-protection-controller";
const FINALIZER: &str = "kubernetes.io/pvc-protection";

pub(super) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: NAME,
    aliases: &["pvc-protection"],
    switch: |settings| &mut settings.protect_claims,
    test_clusters_only: false,
    flags: &[],
    rbac: Rbac {
        reads: &[PolicyRule::watch("", "persistentvolumeclaims"), PolicyRule::watch("", "pods")],
        writes: &[PolicyRule::new("", "persistentvolumeclaims", &["patch"])],
        ..Rbac::NONE
    },
    kcm_account: Some(KcmAccount {
        name: "pvc-protection-controller",
        reads: KcmReads::Only(&["persistentvolumeclaims", "pods"]),
        may_patch: false,
    }),
    decoders: &[(Shape::Mounts, crate::model::decode::<Mounts>)],
    watches: || Box::new(|kind: &Resource| (CLAIMS.matches(kind) || PODS.matches(kind)).then_some(Shape::Metadata)),
    new: |_| ReconcileLoop::boxed(PvcProtection),
};

struct PvcProtection;

/// The index may lack a new pod, so only a live list can show that none uses the claim.
fn list_pods(claim: &Object, continue_token: Option<String>) -> Action {
    Action::List { kind: PODS, namespace: claim.namespace.clone(), shape: Shape::Mounts, continue_token }
}

/// A pod whose volumes were not read may use any claim.
fn may_use(pod: &Object, claim: &Object) -> bool {
    !pod.details().any(|detail| matches!(detail, Detail::Mounts(claims) if !claims.contains(&claim.name)))
}

impl Reconciler for PvcProtection {
    const KIND: GroupResource = CLAIMS;
    const WAIT: Option<WaitType> = Some(WaitType::new(NAME, protection::STILL_IN_USE));

    fn reconcile(&self, _: &Context, claim: &Object) -> Action {
        protection::protect(claim, FINALIZER, || list_pods(claim, None))
    }

    fn handle_read(&self, _: &Context, claim: &Object, _: &Resource, reply: Reply) -> Result<Action, Blocked> {
        match reply {
            Reply::Page { objects, resume, .. } if !objects.iter().any(|pod| may_use(pod, claim)) => {
                Ok(if resume.is_some() { list_pods(claim, resume) } else { protection::release(claim, FINALIZER) })
            }
            Reply::Failed(failure) => Err(protection::use_unknown(failure)),
            _ => Err(protection::in_use()),
        }
    }

    fn map_change<'a>(
        &self,
        cx: &Context,
        delta: &Delta,
        unfinished: impl Iterator<Item = &'a ObjectKey>,
    ) -> Vec<ObjectKey> {
        protection::freed_by(cx, delta, PODS, unfinished)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::SharedState;
    use crate::model::{Edit, Failure, Name, Reason, Settings, Time};

    fn claim(finalizers: &[&str], deleting: bool) -> Object {
        let (finalizers, deleted_at) = (finalizers.iter().map(Name::new).collect(), deleting.then(Time::default));
        Object { name: "data".into(), finalizers, deleted_at, ..Object::default() }
    }

    #[test]
    fn a_live_claim_is_protected_and_a_deleted_one_needs_a_list_of_pods() {
        let protect = Action::Write(Edit::Finalizers(vec!["other".into(), FINALIZER.into()]), Reason::Unprotected);
        let table = [
            (claim(&["other"], false), protect),
            (claim(&[FINALIZER], false), Action::None),
            (claim(&["other"], true), Action::None),
            (claim(&[FINALIZER], true), list_pods(&Object::default(), None)),
        ];
        let mut shared = SharedState::new(&Settings::default(), 0);
        for (claim, expected) in table {
            assert_eq!(PvcProtection.reconcile(&shared.at(Time::default()), &claim), expected, "{claim:?}");
        }
    }

    #[test]
    fn only_the_last_page_without_a_user_releases_it() {
        let claim = claim(&["other", FINALIZER], true);
        let page = |mounted: Option<&str>, resume: Option<&str>| {
            let detail = mounted.map(|name| Box::new(Detail::Mounts(vec![name.into()])));
            let objects = vec![Arc::new(Object { detail, ..Object::default() })];
            Reply::Page { objects, resume: resume.map(Into::into), version: None }
        };
        let table = [
            (page(Some("logs"), None), Some(Action::Write(Edit::Finalizers(vec!["other".into()]), Reason::Unused))),
            (page(Some("logs"), Some("more")), Some(list_pods(&claim, Some("more".into())))),
            (page(Some("data"), None), None),
            (page(None, None), None),
            (Reply::Failed(Failure::refused(404, "")), None),
        ];
        for (reply, expected) in table {
            let next = PvcProtection.handle_read(
                &SharedState::new(&Settings::default(), 0).at(Time::default()),
                &claim,
                &Resource::default(),
                reply.clone(),
            );
            assert_eq!(next.ok(), expected, "{reply:?}");
        }
    }
}
