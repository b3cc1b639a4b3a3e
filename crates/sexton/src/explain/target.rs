//! Finding the object that `TYPE/NAME` means, as kubectl does.

use anyhow::{Context, Result, anyhow, bail};
use sexton_core::explain::Item;
use sexton_core::{Reply, Shape};
use sexton_runtime::ApiResource;

use super::Access;
use super::reader::Reader;

/// The least similarity, from 0 to 1, at which a name is suggested.
const CLOSE_ENOUGH: f64 = 0.6;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Target {
    /// The object, as in `deploy/web` or `widgets.example.com/one`; or its type alone
    #[arg(value_name = "TYPE[/NAME]")]
    first: String,

    /// Its name, if the type stands alone
    name: Option<String>,
}

impl Target {
    pub(super) fn parts(&self) -> Result<(&str, &str)> {
        let parts = match (self.first.split_once('/'), &self.name) {
            (Some(parts), None) => Some(parts),
            (None, Some(name)) => Some((self.first.as_str(), name.as_str())),
            _ => None,
        };
        let named =
            parts.filter(|(kind, name)| !kind.is_empty() && !matches!(*name, "" | "." | "..") && !name.contains('/'));
        named.context("name one object, as TYPE/NAME or TYPE NAME")
    }

    pub(super) async fn find(&self, reader: &mut Reader, access: &Access) -> Result<Item> {
        let (kind, name) = self.parts()?;
        let all: Vec<&ApiResource> = reader.served.resources().collect();
        let collection = &resolve(kind, &all)
            .map_err(|error| match reader.served.stale().collect::<Vec<_>>().as_slice() {
                [] => error,
                stale => anyhow!("{error} (these APIs are unavailable: {})", stale.join(", ")),
            })?
            .collection;
        let resource =
            reader.graph.resource(&collection.group, &collection.plural).context("its kind is not served")?;

        let object = if access.all_namespaces && resource.namespaced {
            let listed = reader.api.list(&resource, "", Shape::Metadata).await;
            let mut found = listed.map_err(|failure| anyhow!("cannot list {resource}: {failure}"))?;
            found.retain(|object| object.name == name);
            let places: Vec<&str> = found.iter().map(|object| object.namespace.as_str()).collect();
            match found.as_slice() {
                [only] => only.clone(),
                [] => bail!("no namespace has {resource} \"{name}\""),
                _ => bail!("several namespaces have {resource} \"{name}\": {}; choose one with -n", places.join(", ")),
            }
        } else {
            let namespace = access
                .namespace
                .clone()
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| reader.api.client.default_namespace());
            let place = if resource.namespaced { format!(" in the namespace {namespace}") } else { String::new() };
            match reader.api.get(&resource, &namespace, name).await {
                Reply::Object(object) => object,
                Reply::Failed(failure) if failure.proves_absent(&resource, name) => {
                    bail!("{resource} \"{name}\" not found{place}")
                }
                Reply::Failed(failure) => bail!("cannot read {resource} \"{name}\"{place}: {failure}"),
                _ => bail!("cannot read {resource} \"{name}\"{place}"),
            }
        };
        reader.graph.insert(&resource, object.clone());
        Ok(Item::new(resource, object))
    }
}

fn spellings(resource: &ApiResource) -> impl Iterator<Item = String> {
    [&resource.collection.plural, &resource.kind].into_iter().chain(&resource.aliases).map(|name| name.to_lowercase())
}

/// Discovery's order decides between kinds that share a name, and a full name comes before a short one.
fn resolve<'a>(text: &str, all: &[&'a ApiResource]) -> Result<&'a ApiResource> {
    let lower = text.to_lowercase();
    let (name, qualifier) = lower.split_once('.').unwrap_or((&lower, ""));
    let in_group = |resource: &ApiResource, exactly: bool| {
        let group = &resource.collection.group;
        let versioned = |version: &String| qualifier == format!("{version}.{group}");
        let exact =
            qualifier == group || resource.other_versions.iter().chain([&resource.collection.version]).any(versioned);
        exact || (!exactly && group.starts_with(qualifier))
    };
    for (full_names_only, exactly) in [(true, true), (true, false), (false, true), (false, false)] {
        let named = |resource: &ApiResource| {
            spellings(resource).take(if full_names_only { 2 } else { usize::MAX }).any(|each| each == name)
        };
        if let Some(found) = all.iter().find(|resource| named(resource) && in_group(resource, exactly)) {
            return Ok(found);
        }
    }
    let candidates = all.iter().flat_map(|resource| {
        let group = Some(&resource.collection.group).filter(|group| !qualifier.is_empty() && !group.is_empty());
        spellings(resource).map(move |each| group.iter().fold(each, |each, group| format!("{each}.{group}")))
    });
    let scored = candidates.map(|each| (strsim::normalized_damerau_levenshtein(&lower, &each), each));
    match scored.filter(|(score, _)| *score >= CLOSE_ENOUGH).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, closest)) => bail!("the server has no type \"{text}\"; did you mean {closest}?"),
        None => bail!("the server has no type \"{text}\""),
    }
}
