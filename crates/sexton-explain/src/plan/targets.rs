//! Finds the objects of one deletion, as `kubectl delete` does.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use sexton_core::explain::Item;
use sexton_core::{Resource, Shape};

use super::{Cascade, helm};
use crate::kinds::split;
use crate::reader::Reader;
use crate::source::manifests::{self, Manifest};
use crate::target::kind_named;
use crate::{Error, Selector, Target};

/// What to delete at once. Its objects are those of all its fields together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deletion {
    /// Objects by name. Each has its own namespace.
    pub targets: Vec<Target>,
    /// Types or categories, such as `cm` or `all`, of which the objects that `selector` selects are deleted.
    pub types: Vec<String>,
    /// By default, it selects every object.
    pub selector: Selector,
    /// Files and folders of manifests. `-` stands for standard input.
    pub manifests: Vec<PathBuf>,
    /// Whether the folders within those folders are read too.
    pub recursive: bool,
    /// A Helm release to uninstall.
    pub helm_release: Option<String>,
    /// The namespace of the types, the release, and the manifests that name none. By default, the context's.
    pub namespace: Option<String>,
    /// Whether the types' objects are taken from every namespace.
    pub all_namespaces: bool,
    /// Whether an object that does not exist is left out. Otherwise it is an error.
    pub ignore_not_found: bool,
    /// The default is `Background`.
    pub cascade: Cascade,
    /// The limit for [`Rule::MaxDeleted`](super::Rule::MaxDeleted).
    pub max_deleted: Option<usize>,
}

impl Default for Deletion {
    fn default() -> Self {
        let (targets, types, selector, manifests, recursive, helm_release) = Default::default();
        let (namespace, all_namespaces, ignore_not_found, max_deleted) = Default::default();
        let cascade = Cascade::Background;
        Self {
            targets,
            types,
            selector,
            manifests,
            recursive,
            helm_release,
            namespace,
            all_namespaces,
            ignore_not_found,
            cascade,
            max_deleted,
        }
    }
}

/// Each object once, in the order in which they were named. They are added to the reader's graph.
pub(super) async fn find(reader: &mut Reader<'_>, deletion: &Deletion) -> Result<Vec<Item>, Error> {
    let namespace = deletion.namespace.clone().unwrap_or_else(|| reader.source.default_namespace());
    let mut targets = deletion.targets.clone();
    for path in &deletion.manifests {
        for manifest in manifests::read(path, deletion.recursive)? {
            let target = target_of(reader, &manifest, &namespace, deletion.ignore_not_found)?;
            let is_namespaced =
                reader.resource_named(&manifest.api_version, &manifest.kind).is_some_and(|kind| kind.namespaced);
            if is_namespaced && deletion.namespace.is_some() && !["", &namespace].contains(&&*manifest.namespace) {
                return Err(Error::OtherNamespace { name: manifest.name.into(), namespace: manifest.namespace.into() });
            }
            targets.extend(target);
        }
    }
    let mut items = read_all(reader, &targets, deletion.ignore_not_found).await?;
    if let Some(name) = &deletion.helm_release {
        let release = helm::read(reader, name, &namespace, deletion.ignore_not_found).await?;
        let targets =
            release.manifests.iter().filter(|each| !each.is_kept).map(|each| target_of(reader, each, &namespace, true));
        let targets = Vec::from_iter(targets.collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
        items.extend(read_all(reader, &targets, true).await?.into_iter().chain(release.revisions));
    }
    for r#type in &deletion.types {
        for resource in kinds_of(reader, r#type)? {
            items.extend(
                select(reader, &resource, if deletion.all_namespaces { "" } else { &namespace }, &deletion.selector)
                    .await?,
            );
        }
    }
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(item.order()));
    items.iter().for_each(|item| reader.graph.insert(&item.resource, item.object.clone()));
    Ok(items)
}

/// `None` if its kind is known not to be served, and that is to be ignored.
fn target_of(
    reader: &Reader<'_>,
    manifest: &Manifest,
    namespace: &str,
    ignores_unserved: bool,
) -> Result<Option<Target>, Error> {
    let Manifest { api_version, kind, name, .. } = manifest;
    let group = split(api_version).0;
    let Some(resource) = reader.resource_named(api_version, kind) else {
        let is_unserved = reader.source.has_discovery() && !reader.is_unavailable(group);
        let unavailable_apis = reader.unavailable_apis().iter().map(ToString::to_string).collect();
        let error = Error::UnknownType { name: format!("{kind} of {api_version}"), suggestion: None, unavailable_apis };
        return if is_unserved && ignores_unserved { Ok(None) } else { Err(error) };
    };
    let target: Target = format!("{}.{group}/{name}", resource.plural).parse()?;
    Ok(Some(target.in_namespace(if manifest.namespace.is_empty() { namespace } else { &manifest.namespace })))
}

async fn read_all(reader: &mut Reader<'_>, targets: &[Target], ignores_missing: bool) -> Result<Vec<Item>, Error> {
    let shared = &*reader;
    let reads =
        targets.iter().enumerate().map(|(position, target)| async move { (position, target.read_from(shared).await) });
    let mut outcomes = shared.concurrently(reads.collect(), "objects").await;
    outcomes.sort_by_key(|(position, _)| *position);
    let mut items = Vec::new();
    for (position, outcome) in outcomes {
        match outcome {
            Err(Error::NotFound { .. } | Error::NotInAnyNamespace { .. }) if ignores_missing => {}
            // It may be readable at another version.
            Err(Error::CannotRead { .. } | Error::CannotList { .. }) => {
                items.push(targets[position].find(reader).await?)
            }
            outcome => items.push(outcome?),
        }
    }
    Ok(items)
}

fn kinds_of(reader: &Reader<'_>, r#type: &str) -> Result<Vec<Arc<Resource>>, Error> {
    let in_category =
        reader.source.served_kinds().iter().filter(|kind| kind.categories.iter().any(|each| each == r#type));
    match Vec::from_iter(in_category.map(|kind| kind.resource.clone())) {
        kinds if kinds.is_empty() => Ok(vec![kind_named(reader, r#type)?.resource.clone()]),
        kinds => Ok(kinds),
    }
}

/// An incomplete list makes the plan partial, unless the API server has refused it, as it would refuse kubectl's.
async fn select(
    reader: &mut Reader<'_>,
    resource: &Arc<Resource>,
    namespace: &str,
    selector: &Selector,
) -> Result<Vec<Item>, Error> {
    let list = reader.source.list_json(resource, namespace).await;
    if let Some(failure) = list.failure() {
        if reader.source.has_discovery() && list.objects.is_empty() {
            return Err(Error::CannotList { resource: resource.to_string(), failure: failure.clone().into() });
        }
        reader.record_unreadable(resource, failure);
    }
    let selected = list.objects.iter().filter(|json| selector.selects(json));
    let objects = selected.filter_map(|json| sexton_core::wire::decode_object(Shape::Metadata, &json.to_string()).ok());
    Ok(objects.map(|object| Item::new(resource.clone(), object)).collect())
}
