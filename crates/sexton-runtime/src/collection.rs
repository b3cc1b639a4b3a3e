//! The objects that a list or a watch covers, and their URL paths.

use std::fmt;

use sexton_core::internal::escape;

/// All objects of one kind, or those in one namespace, or those that match a label selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct Collection {
    /// Empty for the core group.
    pub group: String,
    /// A version that is served.
    pub version: String,
    /// The resource name, such as `deployments`.
    pub plural: String,
    namespace: Box<str>,
    labels: Box<str>,
    fields: &'static str,
}

impl Collection {
    /// For example `("apps", "v1", "deployments")`.
    pub fn new(group: impl Into<String>, version: impl Into<String>, plural: impl Into<String>) -> Self {
        let (namespace, labels) = Default::default();
        Self { group: group.into(), version: version.into(), plural: plural.into(), namespace, labels, fields: "" }
    }

    /// The collection of one of kube's types. Pass `&()`, or for a `DynamicObject` its `ApiResource`.
    pub fn of<K: kube::Resource>(kind: &K::DynamicType) -> Self {
        Self::new(K::group(kind), K::version(kind), K::plural(kind))
    }

    /// Only the objects in one namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Only the objects that match a label selector. One that ceases to match is reported as deleted.
    pub fn with_labels(self, selector: &str) -> Self {
        Self { labels: selector.into(), ..self }
    }

    /// Only the objects that match a field selector.
    #[doc(hidden)]
    pub fn with_fields(self, selector: &'static str) -> Self {
        Self { fields: selector, ..self }
    }

    /// The path of an object of this kind, escaped for a [`Call`](crate::Call). An empty `namespace` or `name` is
    /// left out.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "/api".into() } else { format!("/apis/{}", escape(&self.group)) };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
        let slash = if name.is_empty() { "" } else { "/" };
        format!("{root}/{}{scope}/{}{slash}{}", escape(&self.version), escape(&self.plural), escape(name))
    }

    /// The path of a list or a watch with these parameters.
    pub(crate) fn query(&self, parameters: fmt::Arguments<'_>) -> String {
        let selectors = [("labelSelector", &*self.labels), ("fieldSelector", self.fields)];
        let selectors = selectors.into_iter().filter(|(_, selector)| !selector.is_empty());
        selectors.fold(format!("{}?{parameters}", self.path(&self.namespace, "")), |path, (name, selector)| {
            format!("{path}&{name}={}", escape(selector))
        })
    }
}

/// Prints `plural.group`, as kubectl takes it.
impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}
