//! What the API server says that it serves.

use std::fmt;

use crate::model::name::Name;

/// One kind, at the version through which it is read and written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// Empty for the core group.
    pub group: Name,
    /// A version that is served.
    pub version: Name,
    /// As owner references spell it.
    pub kind: Name,
    /// As URLs spell it.
    pub plural: Name,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// What can be done with it.
    pub verbs: Verbs,
}

/// The verbs of a [`Resource`] that matter here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verbs {
    pub(crate) create: bool,
    pub(crate) get: bool,
    pub(crate) list: bool,
    pub(crate) watch: bool,
    pub(crate) delete: bool,
}

impl<'a> FromIterator<&'a str> for Verbs {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut verbs = Self::default();
        for name in names {
            match name {
                "create" => verbs.create = true,
                "get" => verbs.get = true,
                "list" => verbs.list = true,
                "watch" => verbs.watch = true,
                "delete" => verbs.delete = true,
                _ => {}
            }
        }
        verbs
    }
}

impl Resource {
    /// `group/version`, or the version alone for the core group.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    pub(crate) fn is(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    /// What stays the same when only the version changes.
    pub(crate) fn identity(&self) -> (Name, Name, Name, bool) {
        (self.group.clone(), self.plural.clone(), self.kind.clone(), self.namespaced)
    }

    pub(crate) fn is_pod(&self) -> bool {
        PODS.matches(self)
    }

    /// Whether its group is that of one of these `group/version`s.
    pub(crate) fn is_among(&self, group_versions: &[Name]) -> bool {
        group_versions.iter().any(|each| each.split_once('/').map_or("", |(group, _)| group) == self.group)
    }

    pub(crate) fn is_event(&self) -> bool {
        self.is("", "events") || self.is("events.k8s.io", "events")
    }

    pub(crate) fn is_api_service(&self) -> bool {
        self.is("apiregistration.k8s.io", "apiservices")
    }

    pub(crate) fn is_definition(&self) -> bool {
        self.is("apiextensions.k8s.io", "customresourcedefinitions")
    }

    /// The name that its CRD has, if it has one.
    pub(crate) fn definition_name(&self) -> Name {
        smol_str::format_smolstr!("{}.{}", self.plural, self.group)
    }

    /// Whether a change to one of its objects can change discovery.
    pub(crate) fn defines_kinds(&self) -> bool {
        self.is_api_service() || self.is_definition()
    }

    pub(crate) fn is_collectable(&self) -> bool {
        self.verbs.list && self.verbs.watch && self.verbs.delete && !self.is_event()
    }
}

/// Prints `plural.group`, as kubectl takes it.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// A kind that the code knows by name, at whichever version is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupResource {
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
}

pub(crate) const PODS: GroupResource = GroupResource::core("pods");
pub(crate) const NAMESPACES: GroupResource = GroupResource::core("namespaces");
pub(crate) const LEASES: GroupResource = GroupResource { group: "coordination.k8s.io", plural: "leases" };
pub(crate) const VOLUMES: GroupResource = GroupResource::core("persistentvolumes");
pub(crate) const CLAIMS: GroupResource = GroupResource::core("persistentvolumeclaims");

impl GroupResource {
    pub(crate) const fn core(plural: &'static str) -> Self {
        Self { group: "", plural }
    }

    pub(crate) fn matches(self, resource: &Resource) -> bool {
        resource.is(self.group, self.plural)
    }
}

/// What one refresh of discovery found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Catalog {
    /// Each kind once.
    pub resources: Vec<Resource>,
    /// Each `group/version` that is registered but does not answer. Its kinds are unknown, not absent.
    pub stale: Vec<Name>,
    /// Only with `confirm`: CRDs and APIServices that are in force, but that discovery does not list yet.
    pub undiscovered: Vec<Name>,
    /// Only with `confirm`: CRDs that may hold objects but serve no version.
    pub unserved: Vec<Name>,
    /// Only with `confirm`: built-in APIs that have an APIService, but that this API server does not serve.
    pub served_elsewhere: Vec<Name>,
    /// If there are such APIs: whether another API server may be running.
    pub has_peers: bool,
}
