//! Reads what `helm uninstall` would delete from the records that Helm keeps in the cluster.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;
use sexton_core::explain::Item;

use crate::Error;
use crate::json::text;
use crate::kinds::{CONFIG_MAPS, SECRETS};
use crate::reader::Reader;
use crate::source::manifests::{self, Manifest};

/// Of a record, once it is decompressed. It is stored in at most 1 MiB.
const MAX_RECORD_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub(super) struct Release {
    /// Those of the latest revision, without its hooks and the chart's `crds` folder, which Helm leaves.
    pub(super) manifests: Vec<Manifest>,
    /// The records of all revisions, which go too.
    pub(super) revisions: Vec<Item>,
}

#[derive(Deserialize)]
struct Record {
    #[serde(default)]
    manifest: String,
}

pub(super) async fn read(
    reader: &mut Reader<'_>,
    name: &str,
    namespace: &str,
    ignores_missing: bool,
) -> Result<Release, Error> {
    let error = |reason: String| Error::HelmRelease { name: name.into(), namespace: namespace.into(), reason };
    let label = |record: &Value, key: &str| text(&record["metadata"]["labels"][key]).to_owned();
    for kind in [SECRETS, CONFIG_MAPS] {
        let list = reader.list_json(kind, namespace).await;
        if let Some(failure) = list.failure() {
            return Err(error(failure.to_string()));
        }
        let mut records = Vec::from_iter(
            list.objects.iter().filter(|each| label(each, "owner") == "helm" && label(each, "name") == name),
        );
        records.sort_by_key(|record| label(record, "version").parse::<u64>().ok());
        let revisions = Vec::from_iter(records.iter().filter_map(|record| reader.item(kind, record)));
        let Some((latest, json)) = revisions.last().zip(records.last()) else { continue };
        // It was uninstalled with --keep-history.
        if label(json, "status") == "uninstalled" {
            return Ok(Release { manifests: Vec::new(), revisions });
        }
        let stored = reader.source.helm_release(latest).await.map_err(|failure| error(failure.to_string()))?;
        let record = decode(&stored, SECRETS.contains(latest))
            .ok_or_else(|| error(format!("its record {} is damaged or too large", latest.object.name)))?;
        let manifests =
            manifests::read_text(&format!("the manifest of the Helm release {name}"), record.manifest.as_bytes())?;
        return Ok(Release { manifests, revisions });
    }
    if ignores_missing { Ok(Release::default()) } else { Err(error("there is none".into())) }
}

/// Helm stores gzipped JSON in base64, and a Secret encodes that once more.
fn decode(stored: &str, is_secret: bool) -> Option<Record> {
    let stored = if is_secret { BASE64_STANDARD.decode(stored).ok()? } else { stored.into() };
    let compressed = BASE64_STANDARD.decode(stored).ok()?;
    serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&*compressed).take(MAX_RECORD_BYTES))).ok()
}
