//! Finds the object that `TYPE/NAME` means, as kubectl does.

use std::str::FromStr;
use std::sync::Arc;

use sexton_core::explain::Item;
use sexton_core::{Object, Resource, Shape};

use crate::reader::{IncompleteKind, Reader};
use crate::source::{Completeness, List, ServedKind, Source};
use crate::why::may_be_conversion;
use crate::{Error, ObjectRef};

/// The least similarity, from 0 to 1, at which a type is suggested for a misspelt one.
const MIN_SIMILARITY: f64 = 0.6;

/// The object that a question is about. Parse it from kubectl's spelling, such as `deploy/web` or
/// `widgets.example.com/one`. By default it is in the namespace of the kubeconfig's context.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Target {
    type_name: String,
    name: String,
    scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Scope {
    /// Empty for the default namespace.
    Namespace(String),
    AnyNamespace,
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_path_segment = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('/');
        match text.split_once('/') {
            Some((type_name, name)) if !type_name.is_empty() && is_path_segment(name) => {
                Ok(Self { type_name: type_name.into(), name: name.into(), scope: Scope::Namespace(String::new()) })
            }
            _ => Err(Error::InvalidTarget(text.into())),
        }
    }
}

impl Target {
    /// Looks for it in this namespace, or in the default one if `namespace` is empty. A cluster-scoped kind ignores it.
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { scope: Scope::Namespace(namespace.into()), ..self }
    }

    /// Looks for it in all namespaces. Exactly one must have it.
    pub fn in_any_namespace(self) -> Self {
        Self { scope: Scope::AnyNamespace, ..self }
    }

    /// Reads the object, and adds it to the reader's graph. If a conversion webhook keeps it from being read at the
    /// preferred version, the item has a version at which it can be.
    pub(crate) async fn find(&self, reader: &mut Reader<'_>) -> Result<Item, Error> {
        let (source, kind) = (reader.source, self.kind(reader)?);
        let mut found = self.read(source, kind.resource.clone()).await;
        if let Err(Error::CannotRead { failure, .. } | Error::CannotList { failure, .. }) = &found
            && may_be_conversion(failure)
        {
            reader.record_unreadable(&kind.resource, failure);
            reader.unconvertible_target =
                Some(IncompleteKind { resource: kind.resource.clone(), failure: (**failure).clone() });
            for version in kind.versions.iter().filter(|version| **version != kind.resource.version) {
                let mut resource = Resource::clone(&kind.resource);
                resource.version = version.into();
                if let Ok(item) = self.read(source, Arc::new(resource)).await {
                    found = Ok(item);
                    break;
                }
            }
        }
        found.inspect(|item| reader.graph.insert(&item.resource, item.object.clone()))
    }

    /// Reads the object at the preferred version alone, and so can be called for many at once.
    pub(crate) async fn read_from(&self, reader: &Reader<'_>) -> Result<Item, Error> {
        self.read(reader.source, self.kind(reader)?.resource.clone()).await
    }

    /// The target as far as its name tells, for one that cannot be read.
    pub(crate) fn unread(&self, reader: &Reader<'_>) -> Result<ObjectRef, Error> {
        let resource = &self.kind(reader)?.resource;
        let namespace = self.namespace(reader.source).filter(|_| resource.namespaced).unwrap_or_default();
        Ok(reader.names.object(&resource.api_version(), &resource.kind, &namespace, &self.name, ""))
    }

    fn kind<'a>(&self, reader: &Reader<'a>) -> Result<&'a ServedKind, Error> {
        kind_named(reader, &self.type_name)
    }

    /// `None` for any.
    fn namespace(&self, source: &dyn Source) -> Option<String> {
        match &self.scope {
            Scope::AnyNamespace => None,
            Scope::Namespace(namespace) if namespace.is_empty() => Some(source.default_namespace()),
            Scope::Namespace(namespace) => Some(namespace.clone()),
        }
    }

    async fn read(&self, source: &dyn Source, resource: Arc<Resource>) -> Result<Item, Error> {
        let object = match self.namespace(source) {
            None if resource.namespaced => self.search(source, &resource).await?,
            namespace => self.get(source, &resource, &namespace.unwrap_or_default()).await?,
        };
        Ok(Item::new(resource, object))
    }

    async fn get(&self, source: &dyn Source, kind: &Resource, namespace: &str) -> Result<Arc<Object>, Error> {
        source.get(kind, namespace, &self.name).await.map_err(|failure| {
            let (resource, name) = (kind.to_string(), self.name.clone());
            let namespace = kind.namespaced.then(|| namespace.to_owned());
            if failure.proves_absent(kind, &name) {
                Error::NotFound { resource, namespace, name }
            } else {
                Error::CannotRead { resource, namespace, name, failure: failure.into() }
            }
        })
    }

    async fn search(&self, source: &dyn Source, kind: &Resource) -> Result<Arc<Object>, Error> {
        let (resource, name) = (kind.to_string(), self.name.clone());
        let List { objects: mut found, completeness } = source.list(kind, "", Shape::Metadata).await;
        found.retain(|object| object.name == name);
        match (found.as_slice(), completeness) {
            ([only], _) => Ok(only.clone()),
            ([], Completeness::Incomplete(failure)) => Err(Error::CannotList { resource, failure: failure.into() }),
            ([], Completeness::Complete) => Err(Error::NotInAnyNamespace { resource, name }),
            _ => {
                let namespaces = found.iter().map(|object| object.namespace.to_string()).collect();
                Err(Error::Ambiguous { resource, name, namespaces })
            }
        }
    }
}

pub(crate) fn kind_named<'a>(reader: &Reader<'a>, type_name: &str) -> Result<&'a ServedKind, Error> {
    let kinds = reader.source.served_kinds();
    resolve(type_name, kinds).ok_or_else(|| Error::UnknownType {
        name: type_name.into(),
        suggestion: suggest(type_name, kinds),
        unavailable_apis: reader.unavailable_apis().iter().map(ToString::to_string).collect(),
    })
}

fn full_names(kind: &ServedKind) -> impl Iterator<Item = String> {
    [&kind.resource.plural, &kind.resource.kind].into_iter().map(|name| name.to_lowercase())
}

fn all_names(kind: &ServedKind) -> impl Iterator<Item = String> {
    full_names(kind).chain(kind.aliases.iter().map(|name| name.to_lowercase()))
}

/// A full name wins over a short one, and a whole group over the prefix of one. Then the order of discovery decides.
fn resolve<'a>(type_name: &str, kinds: &'a [ServedKind]) -> Option<&'a ServedKind> {
    let type_name = type_name.to_lowercase();
    let (name, qualifier) = type_name.split_once('.').unwrap_or((&type_name, ""));
    let rank = |kind: &'a ServedKind| {
        let group = kind.resource.group.as_str();
        let is_whole_group =
            qualifier == group || kind.versions.iter().any(|version| qualifier == format!("{version}.{group}"));
        let matches = all_names(kind).any(|each| each == name) && (is_whole_group || group.starts_with(qualifier));
        matches.then(|| ((!full_names(kind).any(|each| each == name), !is_whole_group), kind))
    };
    kinds.iter().filter_map(rank).min_by_key(|(rank, _)| *rank).map(|(_, kind)| kind)
}

/// The closest spelling. It has a group only if `type_name` has one.
fn suggest(type_name: &str, kinds: &[ServedKind]) -> Option<String> {
    let type_name = type_name.to_lowercase();
    let is_qualified = type_name.split_once('.').is_some_and(|(_, qualifier)| !qualifier.is_empty());
    let spellings = kinds.iter().flat_map(|kind| {
        let group = &kind.resource.group;
        all_names(kind)
            .map(move |name| if is_qualified && !group.is_empty() { format!("{name}.{group}") } else { name })
    });
    let scored = spellings.map(|each| (strsim::normalized_damerau_levenshtein(&type_name, &each), each));
    scored.filter(|(score, _)| *score >= MIN_SIMILARITY).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, closest)| closest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(group: &str, kind: &str, aliases: &[&str]) -> ServedKind {
        let mut resource = Resource::default();
        (resource.group, resource.kind) = (group.into(), kind.into());
        resource.plural = format!("{}s", kind.to_lowercase()).into();
        let aliases = aliases.iter().map(ToString::to_string).collect();
        ServedKind {
            resource: Arc::new(resource),
            aliases,
            versions: vec!["v1".into(), "v2".into()],
            verbs: Vec::new(),
            categories: Vec::new(),
        }
    }

    #[test]
    fn a_type_is_resolved_as_kubectl_does() {
        let kinds = [
            kind("", "Service", &["svc", "widget"]),
            kind("example.com.au", "Widget", &[]),
            kind("example.com", "Widget", &["wd"]),
            kind("serving.dev", "Service", &[]),
        ];
        let table = [
            ("SVC", Some("services")),
            ("service", Some("services")),
            ("services.serving", Some("services.serving.dev")),
            ("widget", Some("widgets.example.com.au")),
            ("widgets.example.com", Some("widgets.example.com")),
            ("wd.v2.example.com", Some("widgets.example.com")),
            ("widgets.v3.example.com", None),
        ];
        for (type_name, expected) in table {
            let found = resolve(type_name, &kinds).map(|kind| kind.resource.to_string());
            assert_eq!(found.as_deref(), expected, "{type_name}");
        }
        assert_eq!(suggest("servces.serving.dev", &kinds).as_deref(), Some("services.serving.dev"));
        assert_eq!(suggest("nothing-like-it", &kinds), None);
    }

    #[test]
    fn a_target_names_exactly_one_object() {
        for text in ["cm", "cm/", "/x", "cm/.", "cm/..", "cm/a/b"] {
            assert!(matches!(text.parse::<Target>(), Err(Error::InvalidTarget(_))), "{text}");
        }
    }
}
