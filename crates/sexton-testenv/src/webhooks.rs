//! Admission and conversion webhooks that the test serves on loopback.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::api::{Api, ApiError};
use crate::credentials::{CertificateAuthority, Identity};
use crate::manifests::{self, FROM_CODE, ManifestError};
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::{Error, Result};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
const CANARY: &str = "canary.testenv.sexton";

/// Where the API server expects the test's webhooks, and the certificate to serve them with.
pub struct Webhooks {
    address: SocketAddr,
    folder: PathBuf,
    identity: Identity,
    authority: String,
}

impl Webhooks {
    pub(crate) fn prepare(sandbox: &Sandbox, authority: &CertificateAuthority, port: u16) -> Result<Self> {
        let (identity, folder) = (authority.server("webhooks")?, sandbox.subfolder("webhooks")?);
        sandbox.write("webhooks/tls.crt", &identity.certificate)?;
        sandbox.write("webhooks/tls.key", &identity.key)?;
        sandbox.write("webhooks/ca.crt", &authority.certificate())?;
        Ok(Self { address: (Ipv4Addr::LOCALHOST, port).into(), folder, identity, authority: authority.certificate() })
    }

    /// The address to listen on. It was free when the cluster started.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The serving certificate, as PEM.
    pub fn certificate(&self) -> &str {
        &self.identity.certificate
    }

    /// Its private key, as PEM.
    pub fn key(&self) -> &str {
        &self.identity.key
    }

    /// A folder with both, as `tls.crt` and `tls.key`, and with their CA as `ca.crt`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Points a `clientConfig` that names a Service at the test. One with a URL keeps it, and gets the cluster's CA
    /// if it has no `caBundle`.
    pub(crate) fn redirect(&self, client_config: &mut Value) {
        let Some(fields) = client_config.as_object_mut() else { return };
        let service = fields.remove("service").filter(|service| !service.is_null());
        if let Some(service) = &service {
            let path = service["path"].as_str().unwrap_or_default().trim_start_matches('/');
            fields.insert("url".into(), format!("https://{}/{path}", self.address).into());
        }
        if service.is_some() || fields.get("caBundle").is_none_or(Value::is_null) {
            fields.insert("caBundle".into(), STANDARD.encode(&self.authority).into());
        }
    }

    /// Creates the configurations, and waits until the API server enforces them.
    pub(crate) async fn install(&self, api: &Api, server: &Server, configurations: Vec<Configuration>) -> Result<()> {
        for kind in KINDS {
            let collection = format!("/apis/{API_VERSION}/{}s", kind.to_lowercase());
            let mut last = None;
            for Configuration { file, mut object } in
                configurations.iter().filter(|each| each.object["kind"] == kind).cloned()
            {
                let hooks = object["webhooks"].as_array_mut().into_iter().flatten();
                hooks.filter_map(|hook| hook.get_mut("clientConfig")).for_each(|config| self.redirect(config));
                api.create(&collection, &object).await.map_err(|error| webhook_error(&file, error))?;
                last = Some(file);
            }
            let Some(file) = last else { continue };
            // The server loads configurations in order, so once this last one takes effect, the others have too.
            api.create(&collection, &self.canary(kind)).await.map_err(|error| webhook_error(&file, error))?;
            let probe = json!({ "metadata": { "name": CANARY, "labels": { CANARY: kind } }, "value": 0 });
            let is_rejected = || async {
                match api.create("/apis/scheduling.k8s.io/v1/priorityclasses?dryRun=All", &probe).await {
                    // A failed webhook call is a plain InternalError, so only the message identifies it.
                    Err(ApiError::Status { message, .. }) if message.contains("webhook") => Ok(()),
                    _ => Err("it calls no webhook yet"),
                }
            };
            server.wait_until(is_rejected).await?;
            api.delete(&format!("{collection}/{CANARY}")).await.map_err(|error| webhook_error(&file, error))?;
        }
        Ok(())
    }

    /// A webhook that matches only the probe, and always fails, because it has no CA bundle.
    fn canary(&self, kind: &str) -> Value {
        let hook = json!({
            "name": CANARY,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 1,
            "clientConfig": { "url": format!("https://{}/", self.address) },
            "objectSelector": { "matchLabels": { CANARY: kind } },
            "rules": [{ "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["priorityclasses"], "operations": ["CREATE"] }],
        });
        json!({ "apiVersion": API_VERSION, "kind": kind, "metadata": { "name": CANARY }, "webhooks": [hook] })
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Webhooks")
            .field("address", &self.address)
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}

/// A validating or mutating webhook configuration.
#[derive(Clone, Debug)]
pub(crate) struct Configuration {
    file: PathBuf,
    object: Value,
}

/// The configurations under `paths`, and those given as values.
pub(crate) fn read(paths: &[PathBuf], values: &[Value]) -> Result<Vec<Configuration>> {
    let unreadable = |ManifestError { path, reason }| Error::Webhook { path, reason };
    let mut sources = Vec::new();
    for path in paths {
        let mut found = Vec::new();
        for file in manifests::files(path).map_err(unreadable)? {
            let documents = manifests::documents(&file).map_err(unreadable)?;
            found.extend(documents.into_iter().flat_map(|document| configurations_in(&file, document)));
        }
        sources.push((path.as_path(), found));
    }
    let from_code = Path::new(FROM_CODE);
    sources.extend(values.iter().map(|value| (from_code, configurations_in(from_code, value.clone()))));
    match sources.iter().find(|(_, found)| found.is_empty()) {
        Some((path, _)) => Err(webhook_error(path, format!("it holds no {}", KINDS.join(" or ")))),
        None => without_repeats(sources.into_iter().flat_map(|(_, found)| found)),
    }
}

fn without_repeats(configurations: impl Iterator<Item = Configuration>) -> Result<Vec<Configuration>> {
    let mut distinct: Vec<Configuration> = Vec::new();
    for next in configurations {
        let (kind, name) = (&next.object["kind"], &next.object["metadata"]["name"]);
        match distinct.iter().find(|each| each.object["kind"] == *kind && each.object["metadata"]["name"] == *name) {
            None => distinct.push(next),
            Some(first) if first.object["webhooks"] == next.object["webhooks"] => {}
            Some(first) => {
                let reason = format!("{name} is also in {}, with other webhooks", first.file.display());
                return Err(webhook_error(&next.file, reason));
            }
        }
    }
    Ok(distinct)
}

/// The configurations in a document, which may be a List.
fn configurations_in(file: &Path, document: Value) -> Vec<Configuration> {
    let items = document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
    let configuration = |mut object: Value| {
        // An export from another cluster has a resourceVersion, which is refused.
        object["metadata"] = json!({ "name": object["metadata"]["name"], "labels": object["metadata"]["labels"] });
        Configuration { file: file.to_owned(), object }
    };
    items.into_iter().filter(|object| KINDS.iter().any(|kind| object["kind"] == *kind)).map(configuration).collect()
}

fn webhook_error(path: &Path, reason: impl ToString) -> Error {
    Error::Webhook { path: path.to_owned(), reason: reason.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_may_be_given_twice_but_not_with_other_webhooks() {
        let given = |kind: &str, hook: &str| json!({ "kind": kind, "metadata": { "name": "a" }, "webhooks": [hook] });
        assert_eq!(read(&[], &[given(KINDS[0], "x"), given(KINDS[0], "x"), given(KINDS[1], "y")]).unwrap().len(), 2);
        let error = read(&[], &[given(KINDS[0], "x"), given(KINDS[0], "y")]).unwrap_err().to_string();
        assert!(error.contains(r#""a" is also in"#), "{error}");
    }
}
