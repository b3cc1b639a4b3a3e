//! What is kept of a ResourceQuota, and of the objects that it counts.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use crate::model::name::Name;
use crate::model::object::Object;
use crate::model::quantity::Quantity;
use crate::model::shape::Detail;
use crate::model::time::Time;

/// Amounts by the names that a quota gives them.
pub type ResourceList = BTreeMap<Name, Quantity>;

/// The spec and status of a ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Quota {
    /// `spec.hard`, as the server spells it, since it is only ever copied.
    pub hard: BTreeMap<Name, Name>,
    /// `status.hard`.
    pub enforced: BTreeMap<Name, Name>,
    /// `status.used`.
    pub used: ResourceList,
    /// `spec.scopes` and `spec.scopeSelector` together. An object counts only if it meets all.
    pub(crate) scopes: Vec<Scope>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Scope {
    pub(crate) scope_name: Name,
    pub(crate) operator: Name,
    pub(crate) values: Vec<Name>,
}

/// What a pod, a service or a claim uses.
#[derive(Clone, Debug, Default, Eq)]
pub struct Usage {
    pub(crate) amounts: Box<[(Name, Quantity)]>,
    pub(crate) scope_facts: ScopeFacts,
    /// When a pod that is being deleted has outlived its grace, and stops counting.
    pub(crate) expires_at: Option<Time>,
}

/// Equal usages are shared between objects, so the notation counts: a quota's status is written in it.
impl PartialEq for Usage {
    fn eq(&self, other: &Self) -> bool {
        let Self { amounts, scope_facts, expires_at } = self;
        (amounts, scope_facts, expires_at) == (&other.amounts, &other.scope_facts, &other.expires_at)
            && amounts.iter().zip(&other.amounts).all(|((_, ours), (_, theirs))| ours.is_identical(*theirs))
    }
}

impl Hash for Usage {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.amounts, &self.scope_facts, self.expires_at).hash(state);
    }
}

/// The properties of an object that a quota's scopes select by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum ScopeFacts {
    #[default]
    None,
    Pod {
        terminating: bool,
        best_effort: bool,
        cross_namespace_affinity: bool,
        priority_class: Option<Name>,
        /// The ResourceClaim that backs its extended resources, once it names one.
        device_claim: Option<Box<Name>>,
    },
    DeviceClaim {
        /// Whether the scheduler made it for the extended resources of the pod that controls it.
        backs_pod: bool,
    },
    VolumeClaim {
        attributes_classes: Box<[Name]>,
    },
}

impl Quota {
    pub(crate) fn of(object: &Object) -> Option<&Self> {
        object.details().find_map(|detail| if let Detail::Quota(quota) = detail { Some(quota) } else { None })
    }
}

impl Usage {
    pub(crate) fn amount(&self, name: &str) -> Quantity {
        self.amounts.iter().find(|(each, _)| each == name).map(|(_, amount)| *amount).unwrap_or_default()
    }

    pub(crate) fn of(object: &Object) -> Option<&Self> {
        object.details().find_map(|detail| if let Detail::Usage(usage) = detail { Some(usage) } else { None })
    }
}
