//! The cluster's certificate authority, and the identities that it signs.

mod groups;

use std::net::SocketAddr;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::KubeConfigOptions;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::{Error, Result};

/// The name of the cluster and of the context in a kubeconfig.
const CONTEXT: &str = "sexton";

/// The CA of one cluster. Its private key is never written to disk.
pub(crate) struct CertificateAuthority {
    params: CertificateParams,
    key: KeyPair,
    certificate: String,
}

/// A certificate and its key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl CertificateAuthority {
    pub(crate) fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("sexton-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = generate_key()?;
        Ok(Self { certificate: params.self_signed(&key).map_err(Error::credentials)?.pem(), params, key })
    }

    pub(crate) fn certificate(&self) -> String {
        self.certificate.clone()
    }

    /// An identity for a server on loopback.
    pub(crate) fn server(&self, name: &str) -> Result<Identity> {
        let hosts = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let mut params = CertificateParams::new(hosts).map_err(Error::credentials)?;
        params.distinguished_name = subject(name);
        self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A kubeconfig for a user who may do everything.
    pub(crate) fn superuser(&self, user: &str, server: SocketAddr) -> Result<Kubeconfig> {
        self.user(user, &["system:masters"], server)
    }

    pub(crate) fn user(&self, user: &str, groups: &[&str], server: SocketAddr) -> Result<Kubeconfig> {
        if user.is_empty() || groups.contains(&"") {
            return Err(Error::Invalid { reason: "the names of a user and of their groups cannot be empty".into() });
        }
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(user);
        groups::add(&mut params.distinguished_name, groups)
            .map_err(|max| Error::Invalid { reason: format!("{user} is in more than {max} groups") })?;
        let identity = self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        let cluster = json!({
            "server": format!("https://{server}"),
            "certificate-authority-data": STANDARD.encode(self.certificate()),
        });
        let credentials = json!({
            "client-certificate-data": STANDARD.encode(identity.certificate),
            "client-key-data": STANDARD.encode(identity.key),
        });
        Ok(Kubeconfig::new(user, cluster, credentials))
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Identity> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        // Strict verifiers, such as Python's, require it.
        params.use_authority_key_identifier_extension = true;
        let key = generate_key()?;
        let issuer = Issuer::from_params(&self.params, groups::Signer(&self.key));
        let der = groups::renumber(params.signed_by(&key, &issuer).map_err(Error::credentials)?.der());
        // 48 bytes make one line of PEM.
        let lines: Vec<String> = der.chunks(48).map(|chunk| STANDARD.encode(chunk)).collect();
        let certificate = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
        Ok(Identity { certificate, key: key.serialize_pem() })
    }
}

/// Holds a private key, so it has no `Debug`.
pub(crate) struct Kubeconfig(Value);

impl Kubeconfig {
    /// It trusts exactly the certificates in this file.
    pub(crate) fn with_token(server: SocketAddr, certificate: &Path, token: &str) -> Self {
        let cluster =
            json!({ "server": format!("https://{server}"), "certificate-authority": certificate.to_string_lossy() });
        Self::new(CONTEXT, cluster, json!({ "token": token }))
    }

    fn new(name: &str, cluster: Value, user: Value) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": name}}],
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        }))
    }

    pub(crate) fn text(&self) -> String {
        format!("{:#}\n", self.0)
    }

    pub(crate) async fn config(&self) -> Result<kube::Config> {
        client_config(serde_json::from_value(self.0.clone()).map_err(Error::credentials)?).await
    }
}

/// The client configuration for the current context of a test cluster's kubeconfig.
pub(crate) async fn client_config(kubeconfig: kube::config::Kubeconfig) -> Result<kube::Config> {
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(Error::credentials)?;
    // kube would send even loopback traffic to HTTPS_PROXY.
    config.proxy_url = None;
    Ok(config)
}

/// An ECDSA P-256 key, which unlike RSA takes no time to make.
pub(crate) fn generate_key() -> Result<KeyPair> {
    KeyPair::generate().map_err(Error::credentials)
}

pub(crate) fn generate_token() -> Result<String> {
    let mut bytes = [0; 32];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random.fill(&mut bytes).map_err(|error| Error::credentials(rustls::Error::from(error)))?;
    Ok(crate::binaries::hex(&bytes))
}

fn subject(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
