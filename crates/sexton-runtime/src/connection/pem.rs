//! Certificates and keys, as a kubeconfig gives them. A parser's error could quote a key, so none is passed on.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The content of `FIELD-data`, or else of the file that `FIELD` names.
pub(crate) fn load(field: &str, data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>, String> {
    // Go skips line breaks in base64.
    let decode = |data: &str| {
        BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).map_err(|_| format!("{field}-data is not valid base64"))
    };
    let read = |path: &str| {
        // A key that was put in the wrong field must not be quoted as a path.
        let is_key = path.contains("-----BEGIN") || path.contains("LS0tLS1CRUdJTi");
        let shown = if is_key { format!("(its content belongs in {field}-data)") } else { path.into() };
        std::fs::read(path).map_err(|cause| format!("cannot read the {field} {shown}: {cause}"))
    };
    data.map(decode).or_else(|| path.map(read)).transpose()
}

/// As in Go, other sections and broken ones are skipped.
pub(crate) fn certificates(text: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_reader_iter(text).flatten().collect()
}

/// The first key. As in Go, its content decides its format, whatever its label says.
pub(crate) fn key(text: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let labelled = PrivateKeyDer::pem_reader_iter(text).flatten().next()?;
    Some(PrivateKeyDer::try_from(labelled.secret_der().to_vec()).unwrap_or(labelled))
}
