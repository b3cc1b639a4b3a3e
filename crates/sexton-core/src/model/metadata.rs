//! Reading an object's metadata. Fields that no decision needs are skipped without being stored.

use std::time::Duration;

use serde::Deserialize;

use crate::model::marks::{Annotations, Labels, Marks};
use crate::model::name::Name;
use crate::model::object::{Object, OwnerRef};
use crate::model::shape::Detail;
use crate::model::time::{Time, Timestamp};
use crate::model::uid::Uid;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectMeta {
    name: Name,
    namespace: Option<Name>,
    uid: Option<Uid>,
    resource_version: Option<Name>,
    owner_references: Option<Box<[OwnerRef]>>,
    finalizers: Option<Box<[Name]>>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    pub(crate) creation_timestamp: Option<Timestamp>,
    pub(crate) generation: Option<i64>,
    managed_fields: Option<Vec<ManagedFields>>,
    labels: Option<Labels>,
    pub(crate) annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct ManagedFields {
    time: Option<Timestamp>,
}

impl ObjectMeta {
    /// An unreadable time still says that the object is being deleted.
    fn deleted_at(&self) -> Option<Time> {
        self.deletion_timestamp.map(Timestamp::time)
    }

    /// The deletionTimestamp includes the grace period already, but quota admission allows for it once more.
    pub(crate) fn outlives_grace_at(&self) -> Option<Time> {
        Some(self.deleted_at()? + Duration::from_secs(self.deletion_grace_period_seconds?.try_into().unwrap_or(0)))
    }

    /// When a field manager last wrote it; zero if none is tracked.
    fn managed_at(&self) -> u32 {
        self.managed_fields.iter().flatten().filter_map(|entry| Some(entry.time?.seconds())).max().unwrap_or(0)
    }

    pub(crate) fn with(self, detail: Option<Detail>) -> Object {
        let deleted_at = self.deleted_at();
        let managed_at = self.managed_at();
        let written_at = managed_at.max(self.creation_timestamp.map_or(0, Timestamp::seconds));
        let (uid, owners) = (self.uid.unwrap_or_default(), self.owner_references.unwrap_or_default());
        Object {
            marks: Marks::new(self.labels, self.annotations, &uid, &owners),
            uid,
            namespace: self.namespace.unwrap_or_default(),
            name: self.name,
            resource_version: self.resource_version.unwrap_or_default(),
            owners,
            finalizers: self.finalizers.unwrap_or_default(),
            deleted_at,
            in_grace: deleted_at.is_some() && self.deletion_grace_period_seconds > Some(0),
            written_at,
            is_undated: managed_at == 0,
            tests_list: false,
            detail: detail.map(Box::new),
        }
    }
}
