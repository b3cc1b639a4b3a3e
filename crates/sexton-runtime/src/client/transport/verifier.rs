//! Whether to trust a server's certificate, decided as kubectl decides it.
//!
//! rustls differs both ways. It refuses a server whose certificate is itself listed as the authority, or is marked as
//! one. And it takes only the name and key from an authority, so an expired one, or a server's own certificate, could
//! vouch for others.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};

use super::certificate::Certificate;
use crate::connection::pem;

#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) authorities: Vec<CertificateDer<'static>>,
    /// A pod's authority is rotated in place. While this file holds certificates, they replace `authorities`.
    pub(super) file: Option<PathBuf>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let reread = self.file.as_ref().and_then(|path| std::fs::read(path).ok()).map(|text| pem::certificates(&text));
        let authorities = reread.as_ref().filter(|all| !all.is_empty()).unwrap_or(&self.authorities);
        let chain = Chain { server, leaf: Certificate::parse(server)?, intermediates, now };
        chain.leaf.check(now)?;
        if !authorities.contains(server) {
            chain.check_against_any(authorities, &self.algorithms)?;
        }
        rustls::client::verify_server_name(&ParsedCertificate::try_from(server)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// What a server presents.
struct Chain<'a> {
    server: &'a CertificateDer<'a>,
    leaf: Certificate<'a>,
    intermediates: &'a [CertificateDer<'a>],
    now: UnixTime,
}

impl Chain<'_> {
    /// One at a time, since a bundle can hold an expired authority beside its successor of the same name and key.
    fn check_against_any(
        &self,
        authorities: &[CertificateDer<'_>],
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), CertificateError> {
        let intermediates = self.intermediates.iter().filter_map(|each| Certificate::parse(each).ok());
        let issuers: Vec<_> = intermediates.map(|each| each.issuer).chain([self.leaf.issuer]).collect();
        let mut outcome = Err(CertificateError::UnknownIssuer);
        for bytes in authorities {
            if let Ok(authority) = Certificate::parse(bytes)
                && issuers.contains(&authority.subject)
                && !authority.is_reissue_of(&self.leaf)
            {
                outcome = outcome.or_else(|_| self.check_against(bytes, &authority, algorithms));
            }
        }
        outcome
    }

    fn check_against(
        &self,
        bytes: &CertificateDer<'_>,
        authority: &Certificate<'_>,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), CertificateError> {
        let anchor = [webpki::anchor_from_trusted_cert(bytes).map_err(to_certificate_error)?];
        let server = webpki::EndEntityCert::try_from(self.server).map_err(to_certificate_error)?;
        let path = server.verify_for_usage(algorithms.all, &anchor, self.intermediates, self.now, AnyUsage, None, None);
        let between: Vec<_> = match &path {
            Ok(path) => path.intermediate_certificates().map(webpki::Cert::der).collect(),
            // Go accepts both. Name constraints are left to webpki, so an authority that has any is not used here.
            Err(webpki::Error::CaUsedAsEndEntity | webpki::Error::BadDerTime)
                if !authority.constrains_names() && self.leaf.is_signed_by(authority, algorithms.all) =>
            {
                Vec::new()
            }
            Err(error) => return Err(to_certificate_error(error.clone())),
        };
        for (below, intermediate) in between.iter().enumerate() {
            self.check_issuer(&Certificate::parse(intermediate)?, below)?;
        }
        self.check_issuer(authority, between.len())
    }

    fn check_issuer(&self, issuer: &Certificate<'_>, intermediates: usize) -> Result<(), CertificateError> {
        issuer.check(self.now)?;
        if issuer.may_sign(intermediates)? {
            Ok(())
        } else {
            Err(to_certificate_error(webpki::Error::EndEntityUsedAsCa))
        }
    }
}

/// Leaves extended key usage to [`Certificate::check`], since webpki does not know `anyExtendedKeyUsage`.
struct AnyUsage;

impl webpki::ExtendedKeyUsageValidator for AnyUsage {
    fn validate(&self, mut purposes: webpki::KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        purposes.try_for_each(|purpose| purpose.map(drop))
    }
}

fn to_certificate_error(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}
