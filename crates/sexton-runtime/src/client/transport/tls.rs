//! The TLS settings of a connection: whom to trust, and the client's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kube::client::ConfigExt;
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use secrecy::ExposeSecret;

use super::auth_error::redact;
use super::certificate::Certificate;
use super::verifier::Verifier;
use crate::connection::error::ConnectError;
use crate::connection::pem;

pub(super) fn client_config(config: &kube::Config) -> Result<ClientConfig, ConnectError> {
    // kube's settings, without the parts that it reads more strictly than kubectl.
    let mut bare = kube::Config::new(config.cluster_url.clone());
    (bare.root_cert, bare.accept_invalid_certs) = (Some(Vec::new()), config.accept_invalid_certs);
    let mut tls = bare.rustls_client_config().map_err(|error| redact(&error))?;
    let provider = tls.crypto_provider().clone();
    if !config.accept_invalid_certs {
        let given = config.root_cert.as_ref().map(|all| all.iter().cloned().map(CertificateDer::from).collect());
        let file = config.root_cert_file.clone();
        let authorities = given.unwrap_or_else(|| if file.is_some() { Vec::new() } else { system_authorities() });
        let algorithms = provider.signature_verification_algorithms;
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier { authorities, file, algorithms }));
    }
    if let Some(key) = client_key(&config.auth_info, &provider).map_err(ConnectError::of_credentials)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
    }
    Ok(tls)
}

/// In Go, `SSL_CERT_FILE` replaces only the system's bundle and `SSL_CERT_DIR` only its folder, and neither counts when
/// it is empty. To rustls, either one replaces both.
fn system_authorities() -> Vec<CertificateDer<'static>> {
    let [file, folders] = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| std::env::var_os(name).map(PathBuf::from));
    let is_given = |path: &Option<PathBuf>| path.as_ref().is_some_and(|path| !path.as_os_str().is_empty());
    let mut authorities = load_native_certs().certs;
    // On Windows the paths below would lead to `C:\etc`, which any user may create.
    if cfg!(windows) {
        return authorities;
    }
    if file.is_some() && !is_given(&folders) {
        authorities.extend(load_certs_from_paths(None, Some(Path::new("/etc/ssl/certs"))).certs);
    } else if is_given(&folders) && !is_given(&file) {
        authorities.extend(load_certs_from_paths(Some(Path::new("/etc/ssl/certs/ca-certificates.crt")), None).certs);
    }
    authorities
}

/// rustls would parse the certificate as a server's, and so refuse version 1, which `openssl x509 -req` makes.
fn client_key(user: &AuthInfo, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, String> {
    let (data, path) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    // kubectl ignores a key that has no certificate.
    let Some(certificates) = pem::load("client-certificate", data, path)? else { return Ok(None) };
    let data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let key = pem::load("client-key", data, user.client_key.as_deref())?.ok_or("the client certificate has no key")?;
    if certificates.is_empty() && key.is_empty() {
        return Ok(None);
    }
    let chain = pem::certificates(&certificates);
    let (Some(Ok(certificate)), Some(key)) = (chain.first().map(|own| Certificate::parse(own)), pem::key(&key)) else {
        return Err("the client certificate or its key is not valid PEM".into());
    };
    let unsupported = |_| "the client key must be RSA of 2048 bits or more, ECDSA or Ed25519";
    let key = provider.key_provider.load_private_key(key).map_err(unsupported)?;
    if key.public_key().is_some_and(|public| public != *certificate.key()) {
        return Err("the client key does not belong to the client certificate".into());
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}
