//! Creates CRDs, and waits until clients can use them.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sexton_runtime::printable;
use tokio::time::{sleep, timeout};

use super::Crd;
use crate::Result;
use crate::api::{Api, ApiError};
use crate::environment::START_TIMEOUT;
use crate::error::printable_path;
use crate::server::PROBE_INTERVAL;

const COLLECTION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// Validating a schema keeps a core busy, so more than a few at once gain nothing.
const CONCURRENCY: usize = 8;

#[derive(Debug, thiserror::Error)]
enum InstallError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("its names clash with another CRD's: {0}")]
    NameConflict(String),
}

pub(crate) async fn install(api: &Api, crds: &[Crd]) -> Result<()> {
    let installs: Vec<_> = crds.iter().map(|crd| install_with_timeout(api, crd)).collect();
    stream::iter(installs).buffered(CONCURRENCY).try_collect().await
}

async fn install_with_timeout(api: &Api, crd: &Crd) -> Result<()> {
    match timeout(START_TIMEOUT, install_one(api, crd)).await {
        Ok(outcome) => outcome.map_err(|reason| crd.error(reason)),
        Err(_) => Err(crd.error(format!("it is not served after {START_TIMEOUT:?}"))),
    }
}

async fn install_one(api: &Api, crd: &Crd) -> Result<(), InstallError> {
    // A plain create: `kubectl apply` would copy the CRD into an annotation, and those are limited to 256 KiB.
    // On a cluster that processes share, another process may already have created it.
    let warnings = api.ensure(COLLECTION, &crd.object).await?;
    for warning in warnings.iter().filter(|warning| warning.starts_with("unknown field")) {
        tracing::warn!("{}: {}: dropped {}", printable_path(&crd.file), crd.name, printable(warning));
    }
    while !is_established(&api.get(&format!("{COLLECTION}/{}", crd.name)).await?)? {
        sleep(PROBE_INTERVAL).await;
    }
    // Discovery lags behind the condition, and kubectl relies on discovery.
    while !is_discovered(&crd.object["spec"], &api.discovery("/apis").await?) {
        sleep(PROBE_INTERVAL).await;
    }
    Ok(())
}

fn is_established(stored: &Value) -> Result<bool, InstallError> {
    let condition = |kind| find(&stored["status"]["conditions"], "/type", &Value::from(kind));
    let names = condition("NamesAccepted");
    if names["status"] == "False" {
        return Err(InstallError::NameConflict(names["message"].as_str().unwrap_or_default().into()));
    }
    Ok(condition("Established")["status"] == "True")
}

fn is_discovered(spec: &Value, discovery: &Value) -> bool {
    let group = find(&discovery["items"], "/metadata/name", &spec["group"]);
    spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true).all(|served| {
        let version = find(&group["versions"], "/version", &served["name"]);
        !find(&version["resources"], "/resource", &spec["names"]["plural"]).is_null()
    })
}

/// The item of `list` that has `value` at `pointer`, or null.
fn find<'a>(list: &'a Value, pointer: &str, value: &Value) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item.pointer(pointer) == Some(value)).unwrap_or(&Value::Null)
}
