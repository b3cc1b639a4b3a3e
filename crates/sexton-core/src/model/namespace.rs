//! What is kept of a terminating namespace.

use crate::model::name::Name;
use crate::model::object::Object;
use crate::model::shape::Detail;

/// What a namespace that is being deleted has beyond its metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct NamespaceState {
    /// `spec.finalizers`.
    pub finalizers: Vec<Name>,
    /// `status.conditions`.
    pub conditions: Vec<Condition>,
    /// The whole object as JSON. The `finalize` subresource takes no patch, and would drop whatever a PUT left out.
    pub(crate) document: String,
}

impl NamespaceState {
    pub(crate) fn of(object: &Object) -> Option<&Self> {
        object.details().find_map(|detail| if let Detail::Namespace(state) = detail { Some(state) } else { None })
    }
}

/// One entry of a namespace's `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub(crate) r#type: Name,
    pub(crate) status: Name,
    pub(crate) reason: Name,
    pub(crate) message: String,
    pub(crate) last_transition_time: Option<Name>,
}
