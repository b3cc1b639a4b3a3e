//! Sexton's own dump: a gzipped tar of a manifest and one list for each kind. The manifest holds what no list shows:
//! the time, discovery, and why a kind could not be read.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sexton_core::internal::escape;
use sexton_core::{Failure, Name, Resource, Time};

use super::catalog::served_kind;
use super::contents::{GroupKind, Saved, group_kind};
use super::error::Problem;
use crate::kinds::EVENTS;
use crate::reader::Reader;
use crate::source::{ServedKind, Source};
use crate::{Error, Unreadable, fields};

pub(super) const MANIFEST: &str = "sexton-snapshot.json";

/// It rises only with a change that an earlier version would misread. Fields can be added without that.
const FORMAT: u64 = 1;

/// What [`Explainer::snapshot`](crate::Explainer::snapshot) has saved.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SnapshotReport {
    /// How many objects it holds.
    pub objects: usize,
    /// What could not be read. It is unknown to whoever uses the snapshot.
    pub unreadable: Vec<Unreadable>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    format: u64,
    /// In seconds since 1970.
    taken_at: u64,
    /// The one namespace whose objects were read. Empty for all.
    namespace: Name,
    pub(super) default_namespace: String,
    pub(super) unavailable_apis: Vec<Name>,
    kinds: Vec<ManifestKind>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ManifestKind {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
    aliases: Vec<String>,
    versions: Vec<String>,
    verbs: Vec<String>,
    #[serde(default)]
    categories: Vec<String>,
    /// How many were saved, if its list was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<SavedFailure>,
}

#[derive(Deserialize, Serialize)]
struct SavedFailure {
    status: Option<u16>,
    message: String,
}

impl Manifest {
    pub(super) fn read(text: impl Read) -> Result<Self, Problem> {
        let json: Value = serde_json::from_reader(io::BufReader::new(text)).map_err(|_| Problem::InvalidManifest)?;
        match json["format"].as_u64() {
            Some(format) if format > FORMAT => Err(Problem::NewerFormat(format)),
            _ => serde_json::from_value(json).map_err(|_| Problem::InvalidManifest),
        }
    }

    pub(super) fn time(&self) -> Time {
        Time::from_epoch(Duration::from_secs(self.taken_at))
    }

    /// Replaces what was inferred from the lists with what it knows, and returns discovery's kinds.
    pub(super) fn apply(self, saved: &mut BTreeMap<GroupKind, Saved>) -> Result<Vec<ServedKind>, Problem> {
        let apply = |ManifestKind {
                         api_version,
                         kind,
                         plural,
                         namespaced,
                         aliases,
                         versions,
                         verbs,
                         categories,
                         objects,
                         failure,
                     }| {
            let saved = saved.entry(group_kind(&api_version, &kind)).or_default();
            if let Some(expected) =
                objects.filter(|expected| saved.records.len() < *expected && saved.failure.is_none())
            {
                return Err(Problem::MissingObjects { kind: plural, expected, found: saved.records.len() });
            }
            saved.complete_in = objects
                .map(|_| if namespaced { self.namespace.clone() } else { Name::default() })
                .into_iter()
                .collect();
            if let Some(SavedFailure { status, message }) = failure {
                saved.failure.insert(Failure::unreachable(message)).status = status;
            }
            Ok(ServedKind {
                categories,
                ..served_kind(&api_version, &kind, &plural, namespaced, aliases, versions, verbs)
            })
        };
        self.kinds.into_iter().map(apply).collect()
    }
}

pub(crate) async fn write(
    mut reader: Reader<'_>,
    namespace: &str,
    output: impl Write,
) -> Result<SnapshotReport, Error> {
    let source = reader.source;
    let resources = reader.graph.deletable_kinds().into_iter().chain(reader.resource(EVENTS));
    let lists =
        resources.map(|resource| async move { (resource.to_string(), list(source, &resource, namespace).await) });
    let lists = BTreeMap::from_iter(reader.concurrently(lists.collect(), "kinds").await);
    reader.record_unavailable_apis();
    for (kind, list) in &lists {
        list.as_ref().err().inspect(|failure| reader.record_unreadable(kind, failure));
    }
    let describe = |ServedKind { resource, aliases, versions, verbs, categories }: &ServedKind| {
        let list = lists.get(&resource.to_string());
        let failure = list.and_then(|list| list.as_ref().err());
        ManifestKind {
            api_version: resource.api_version(),
            kind: resource.kind.to_string(),
            plural: resource.plural.to_string(),
            namespaced: resource.namespaced,
            aliases: aliases.clone(),
            versions: versions.clone(),
            verbs: verbs.clone(),
            categories: categories.clone(),
            objects: list.and_then(|list| Some(list.as_ref().ok()?.0)),
            failure: failure.map(|failure| SavedFailure { status: failure.status, message: failure.message.clone() }),
        }
    };
    let manifest = Manifest {
        format: FORMAT,
        taken_at: source.now().since(Time::default()).as_secs(),
        namespace: namespace.into(),
        default_namespace: if namespace.is_empty() { source.default_namespace() } else { namespace.into() },
        unavailable_apis: reader.unavailable_apis().to_vec(),
        kinds: source.served_kinds().iter().map(describe).collect(),
    };
    let files =
        lists.iter().filter_map(|(kind, list)| Some((kind, &list.as_ref().ok().filter(|(count, _)| *count > 0)?.1)));
    pack(&manifest, files, output).map_err(Error::WriteSnapshot)?;
    Ok(SnapshotReport {
        objects: manifest.kinds.iter().filter_map(|kind| kind.objects).sum(),
        unreadable: reader.unreadable(),
    })
}

/// How many objects a kind has, and the JSON of a list of them.
async fn list(source: &dyn Source, resource: &Resource, namespace: &str) -> Result<(usize, String), Failure> {
    let save = |mut object: Value| {
        let is_status_read = fields::has_own_fields(&resource.group, &resource.kind)
            || !object["metadata"]["deletionTimestamp"].is_null();
        if let Value::Object(fields) = &mut object {
            fields.retain(|key, _| is_status_read || key != "status");
            fields.extend([
                ("apiVersion".into(), resource.api_version().into()),
                ("kind".into(), resource.kind.as_str().into()),
            ]);
        }
        object.to_string()
    };
    let objects = Vec::from_iter(source.list_json(resource, namespace).await.complete()?.into_iter().map(save));
    Ok((
        objects.len(),
        format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}\n]}}\n", objects.join(",\n")),
    ))
}

fn pack<'a>(
    manifest: &Manifest,
    lists: impl Iterator<Item = (&'a String, &'a String)>,
    output: impl Write,
) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::default()));
    let mut append = |path: &str, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(manifest.taken_at);
        archive.append_data(&mut header, path, content)
    };
    // It comes first, so that a later format is refused before anything is misread.
    append(MANIFEST, &serde_json::to_vec_pretty(manifest)?)?;
    for (kind, json) in lists {
        append(&format!("kinds/{}.json", escape(kind)), json.as_bytes())?;
    }
    archive.into_inner()?.finish()?.flush()
}
