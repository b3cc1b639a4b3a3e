//! The protection finalizers of PersistentVolumeClaims and PersistentVolumes.

use std::time::Duration;

use sexton_core::explain::Item;
use sexton_core::{Detail, Shape};

use super::json::text;
use super::search::{Branch, Role, Search, sample};
use super::{Cause, CauseKind};
use crate::ObjectRef;
use crate::kinds::{PODS, PVCS};
use crate::reader::Lookup;

pub(super) const PVC_PROTECTION: &str = "kubernetes.io/pvc-protection";
pub(super) const PV_PROTECTION: &str = "kubernetes.io/pv-protection";

impl Search<'_> {
    pub(super) async fn pvc_protection(&mut self, claim: &Item, elapsed: Duration) -> Branch {
        let (terminating, live): (Vec<Item>, Vec<Item>) =
            self.pods_using(claim).await.into_iter().partition(|pod| pod.object.deleted_at.is_some());
        let in_use = |pod: &Item| {
            Cause::new(CauseKind::ClaimInUse, format!("{} uses it", ObjectRef::of(pod)))
                .about(pod)
                .fix("Delete the pod, or its owner if that would replace it", self.kubectl.on("delete", pod, &[]))
                .leaf()
        };
        let mut below: Vec<Branch> =
            live.iter().map(in_use).chain(sample(terminating, Role::Content(elapsed))).collect();
        if below.is_empty() {
            below.push(self.why_not_removed(claim, PVC_PROTECTION, "claim protection controller", elapsed).await);
        }
        let message = format!("the finalizer {PVC_PROTECTION} stays while a pod uses it");
        Cause::new(CauseKind::Protection, message).about(claim).because_of(below)
    }

    async fn pods_using(&mut self, claim: &Item) -> Vec<Item> {
        let Some(resource) = self.reader.resource(PODS) else { return Vec::new() };
        let mut pods = self.reader.list(&resource, &claim.object.namespace, Shape::Mounts).await.unwrap_or_default();
        let name = &claim.object.name;
        pods.retain(|pod| matches!(pod.detail.as_deref(), Some(Detail::Mounts(claims)) if claims.contains(name)));
        pods.into_iter().map(|pod| Item::new(resource.clone(), pod)).collect()
    }

    pub(super) async fn pv_protection(&mut self, volume: &Item, elapsed: Duration) -> Branch {
        let below = match self.bound_claim(volume).await {
            Lookup::Found(claim) if claim.object.deleted_at.is_some() => Branch::Object(claim, Role::Content(elapsed)),
            Lookup::Found(claim) => {
                Cause::new(CauseKind::VolumeInUse, format!("it is bound to {}", ObjectRef::of(&claim)))
                    .about(&claim)
                    .fix("Delete the claim, if its data may go", self.kubectl.on("delete", &claim, &[]))
                    .leaf()
            }
            _ => self.why_not_removed(volume, PV_PROTECTION, "volume protection controller", elapsed).await,
        };
        let message = format!("the finalizer {PV_PROTECTION} stays while it is bound");
        Cause::new(CauseKind::Protection, message).about(volume).because_of(vec![below])
    }

    async fn bound_claim(&mut self, volume: &Item) -> Lookup<Item> {
        let json = self.reader.json_of(volume).await;
        let reference = &json["spec"]["claimRef"];
        if json["status"]["phase"] != "Bound" || !reference.is_object() {
            return Lookup::Unknown;
        }
        self.reader.get(PVCS, text(&reference["namespace"]), text(&reference["name"])).await
    }
}
