//! The cluster's certificate authority, and the identities that it signs.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::KubeConfigOptions;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::{Error, Result};

/// The name of the cluster and of the context in a kubeconfig.
const CONTEXT: &str = "sexton";

/// Its key stays in memory.
pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("sexton-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        CertifiedIssuer::self_signed(params, generate_key()?).map(Self).map_err(Error::credentials)
    }

    pub(crate) fn certificate(&self) -> String {
        self.0.pem()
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
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(user);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let identity = self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        Ok(Kubeconfig(json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": user}}],
            "clusters": [{"name": CONTEXT, "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": STANDARD.encode(self.certificate()),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": STANDARD.encode(identity.certificate),
                "client-key-data": STANDARD.encode(identity.key),
            }}],
        })))
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Identity> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        // Strict verifiers, such as Python's, require it.
        params.use_authority_key_identifier_extension = true;
        let key = generate_key()?;
        let certificate = params.signed_by(&key, &self.0).map_err(Error::credentials)?;
        Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

/// Holds a private key, so it has no `Debug`.
pub(crate) struct Kubeconfig(Value);

impl Kubeconfig {
    pub(crate) fn text(&self) -> String {
        format!("{:#}\n", self.0)
    }

    pub(crate) async fn config(&self) -> Result<kube::Config> {
        let parsed = serde_json::from_value(self.0.clone()).map_err(Error::credentials)?;
        let config = kube::Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await;
        let mut config = config.map_err(Error::credentials)?;
        // kube would send even loopback traffic to HTTPS_PROXY.
        config.proxy_url = None;
        Ok(config)
    }
}

/// An ECDSA P-256 key, which unlike RSA takes no time to make.
pub(crate) fn generate_key() -> Result<KeyPair> {
    KeyPair::generate().map_err(Error::credentials)
}

fn subject(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
