//! The marks that Sexton writes. They are JSON in the description, because few kinds take labels when they are created.

use serde_json::{Value, json};
use sexton_cloud::decide::OwnerIdentity;
use sexton_cloud::decide::owner::{Owner, parse_path};
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::storage::volume_name_for;

use crate::api::Item;
use crate::profile::{OTHER, VOLUME};

const CLUSTER_NAME: &str = "sexton/cluster-name";
const CLUSTER_UID: &str = "sexton/cluster-uid";
const OWNER_UID: &str = "sexton/owner-uid";
pub(super) const SERVICE: &str = "sexton/service";
pub(super) const CLAIM: &str = "sexton/claim";

/// A label, because a description cannot change. Its value is in lower case, as every label's must be.
pub(super) const RECLAIM_POLICY: &str = "sexton-reclaim-policy";

/// `kind` is the key for the owner's path.
pub(super) fn description(cluster: &str, kind: &str, owner: &OwnerIdentity) -> Value {
    let path = format!("{}/{}", owner.namespace, owner.name);
    json!({CLUSTER_NAME: cluster, CLUSTER_UID: owner.cluster_uid, OWNER_UID: owner.uid, kind: path}).to_string().into()
}

/// Whether a cluster of this name made it for an owner with this UID.
pub(super) fn names_owner(item: &Item, cluster: &str, uid: &str) -> bool {
    item.described(CLUSTER_NAME).is_some_and(|name| name == cluster)
        && item.described(OWNER_UID).is_some_and(|found| found == uid)
}

pub(super) fn is_for(item: &Item, cluster: &str, owner: &OwnerIdentity) -> bool {
    names_owner(item, cluster, &owner.uid) && item.described(CLUSTER_UID).is_some_and(|uid| uid == owner.cluster_uid)
}

pub(super) fn reclaim_policy(disk: &Item) -> Option<&'static str> {
    ["Retain", "Delete"].into_iter().find(|policy| disk.label(RECLAIM_POLICY) == Some(&policy.to_lowercase()))
}

/// Gives the resource its owner if its marks are complete and name this cluster.
pub(super) fn add_owner(resource: &mut Resource, item: &Item, cluster: &str) {
    let Some((uid, cluster_uid)) = item.described(OWNER_UID).zip(item.described(CLUSTER_UID)) else { return };
    if resource.kind == OTHER || !names_owner(item, cluster, &uid) {
        return;
    }
    resource.owners.push(match resource.kind {
        VOLUME => Owner::Claim { volume: volume_name_for(&uid) },
        _ => Owner::SextonService { uid, path: item.described(SERVICE).and_then(|path| parse_path(&path)) },
    });
    (resource.names_cluster, resource.is_made_by_sexton, resource.cluster_uid) = (true, true, Some(cluster_uid));
}
