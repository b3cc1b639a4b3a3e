//! What the node's decisions read, and what they give.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sexton_runtime::Collection;

use crate::json::{name, namespace};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Pod,
    Claim,
    Volume,
    Class,
    Node,
}

impl Kind {
    pub(super) const ALL: [Self; 5] = [Self::Pod, Self::Claim, Self::Volume, Self::Class, Self::Node];

    pub(super) fn plural(self) -> &'static str {
        match self {
            Self::Pod => "pods",
            Self::Claim => "persistentvolumeclaims",
            Self::Volume => "persistentvolumes",
            Self::Class => "storageclasses",
            Self::Node => "nodes",
        }
    }

    pub(super) fn collection(self) -> Collection {
        Collection::new(if self == Self::Class { "storage.k8s.io" } else { "" }, "v1", self.plural())
    }

    pub(super) fn path(self, object: &Value) -> String {
        self.collection().path(namespace(object), name(object))
    }
}

/// The cached objects.
pub(super) trait World {
    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Value>>;

    fn all(&self, kind: Kind) -> Vec<Arc<Value>>;

    /// A number that no other pod has had.
    fn next_address(&self) -> u32;
}

/// What an object needs next.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Done,
    /// It waits for another object. The write says so.
    Blocked(Option<Write>),
    Now(Write),
    /// Once it has been at this stage for so long.
    After {
        stage: &'static str,
        delay: Duration,
        write: Write,
    },
    /// Once the API server confirms what the cache suggests.
    IfClaimIsGone {
        namespace: String,
        name: String,
        uid: String,
        write: Write,
    },
}

#[derive(Debug, PartialEq)]
pub(super) struct Write {
    pub(super) method: &'static str,
    pub(super) path: String,
    pub(super) body: Value,
}

impl Write {
    pub(super) fn create(kind: Kind, body: Value) -> Self {
        Self { method: "POST", path: kind.collection().path("", ""), body }
    }

    /// A merge patch, which fails if the object has changed.
    pub(super) fn patch(kind: Kind, object: &Value, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        Self { method: "PATCH", path: kind.path(object), body }
    }

    /// `None` if the status has these fields already.
    pub(super) fn status(kind: Kind, object: &Value, status: Value) -> Option<Self> {
        let differs = status.as_object()?.iter().any(|(field, value)| object["status"][field] != *value);
        let write = Self::patch(kind, object, json!({ "status": status }));
        differs.then(|| Self { path: format!("{}/status", write.path), ..write })
    }

    /// Without a grace period. It fails if the object has changed, as a volume has whose policy is now Retain.
    pub(super) fn delete(kind: Kind, object: &Value) -> Self {
        let [uid, version] = ["uid", "resourceVersion"].map(|field| &object["metadata"][field]);
        let body = json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": uid, "resourceVersion": version } });
        Self { method: "DELETE", path: kind.path(object), body }
    }
}

/// As the API server stores a time.
pub(super) fn timestamp(time: jiff::Timestamp) -> Value {
    format!("{time:.0}").into()
}
