//! Why a question has no answer.

use sexton_core::Failure;
use sexton_runtime::RequestError;

/// Why a question has no answer at all. A partial answer is a report that lists what was
/// [`Unreadable`](crate::Unreadable).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Discovery did not answer within the request timeout.
    #[error("the API server does not answer")]
    DiscoveryTimedOut,
    /// Discovery failed.
    #[error("cannot read discovery")]
    Discovery(#[source] RequestError),
    /// This text is no [`Target`](crate::Target).
    #[error("\"{0}\" does not name one object as TYPE/NAME")]
    InvalidTarget(String),
    /// This text is no [`Selector`](crate::Selector).
    #[error("\"{0}\" is no label selector such as app=web,tier in (a,b),!canary")]
    InvalidSelector(String),
    /// No kind has the name that the target gives.
    #[error("there is no type \"{name}\"{}", hints(suggestion.as_deref(), unavailable_apis))]
    #[non_exhaustive]
    UnknownType {
        /// The type, as it was given.
        name: String,
        /// A served type with a similar name.
        suggestion: Option<String>,
        /// Each `group/version` whose kinds are unknown. The type may be among them.
        unavailable_apis: Vec<String>,
    },
    /// The target does not exist.
    #[error("{resource} \"{name}\" not found{}", place(namespace.as_deref()))]
    #[non_exhaustive]
    NotFound {
        /// Its kind, as `plural.group`.
        resource: String,
        /// `None` for a cluster-scoped kind.
        namespace: Option<String>,
        /// Its name.
        name: String,
    },
    /// The target could not be read, so it may or may not exist.
    #[error("cannot read {resource} \"{name}\"{}: {failure}", place(namespace.as_deref()))]
    #[non_exhaustive]
    CannotRead {
        /// Its kind, as `plural.group`.
        resource: String,
        /// `None` for a cluster-scoped kind.
        namespace: Option<String>,
        /// Its name.
        name: String,
        /// Why not.
        failure: Box<Failure>,
    },
    /// The target was to be found in any namespace, and its kind could not be listed.
    #[error("cannot list {resource}: {failure}")]
    #[non_exhaustive]
    CannotList {
        /// Its kind, as `plural.group`.
        resource: String,
        /// Why not.
        failure: Box<Failure>,
    },
    /// The target was to be found in any namespace, and none has it.
    #[error("no namespace has {resource} \"{name}\"")]
    #[non_exhaustive]
    NotInAnyNamespace {
        /// Its kind, as `plural.group`.
        resource: String,
        /// Its name.
        name: String,
    },
    /// The target was to be found in any namespace, and more than one has it.
    #[error("several namespaces have {resource} \"{name}\": {}", namespaces.join(", "))]
    #[non_exhaustive]
    Ambiguous {
        /// Its kind, as `plural.group`.
        resource: String,
        /// Its name.
        name: String,
        /// The namespaces that have such an object.
        namespaces: Vec<String>,
    },
    /// The namespace to scan does not exist, and no object is left in it.
    #[error("the namespace \"{0}\" does not exist")]
    NamespaceNotFound(String),
    /// A manifest names another namespace than the one that was asked for.
    #[error("the manifest of \"{name}\" names the namespace {namespace}, which is not the one that was asked for")]
    #[non_exhaustive]
    OtherNamespace {
        /// The object's name.
        name: String,
        /// The namespace in its manifest.
        namespace: String,
    },
    /// A Helm release does not exist, or cannot be read.
    #[error("cannot use the Helm release \"{name}\" in the namespace {namespace}: {reason}")]
    #[non_exhaustive]
    HelmRelease {
        /// Its name.
        name: String,
        /// Where it was looked for.
        namespace: String,
        /// What is wrong.
        reason: String,
    },
    /// A dump or a file of manifests cannot be used.
    #[error(transparent)]
    Dump(#[from] crate::DumpError),
    /// A snapshot could not be written.
    #[error("cannot write the snapshot")]
    WriteSnapshot(#[source] std::io::Error),
}

fn hints(suggestion: Option<&str>, unavailable_apis: &[String]) -> String {
    let suggestion = suggestion.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
    match unavailable_apis {
        [] => suggestion,
        apis => format!("{suggestion} (these APIs are unavailable: {})", apis.join(", ")),
    }
}

fn place(namespace: Option<&str>) -> String {
    namespace.map(|name| format!(" in the namespace {name}")).unwrap_or_default()
}
