//! What one X.509 certificate allows, by the rules of Go's `crypto/x509`.

use std::time::Duration;

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use x509_cert::der::asn1::{AnyRef, BitStringRef, ObjectIdentifier};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5280 as oids;
use x509_cert::der::{self, Decode, DecodeOwned, Encode, ErrorKind, Tag, Tagged};
use x509_cert::ext::Extensions;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage};
use x509_cert::time::Time;

/// The extensions that may be marked critical.
const KNOWN_EXTENSIONS: [ObjectIdentifier; 7] = [
    oids::ID_CE_BASIC_CONSTRAINTS,
    oids::ID_CE_CERTIFICATE_POLICIES,
    oids::ID_CE_CRL_DISTRIBUTION_POINTS,
    oids::ID_CE_EXT_KEY_USAGE,
    oids::ID_CE_KEY_USAGE,
    oids::ID_CE_NAME_CONSTRAINTS,
    oids::ID_CE_SUBJECT_ALT_NAME,
];

/// Only the fields that are checked are decoded, because a strict parser refuses serial numbers, names and dates that
/// Go accepts.
pub(super) struct Certificate<'a> {
    pub(super) issuer: AnyRef<'a>,
    pub(super) subject: AnyRef<'a>,
    key: SubjectPublicKeyInfoDer<'static>,
    not_before: UnixTime,
    not_after: UnixTime,
    is_version_1: bool,
    extensions: Extensions,
    signed_part: Vec<u8>,
    signature: BitStringRef<'a>,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, CertificateError> {
        Self::decode(bytes).map_err(|_| CertificateError::BadEncoding)
    }

    fn decode(bytes: &'a [u8]) -> der::Result<Self> {
        let [signed_part, _, signature] = Vec::<AnyRef>::from_der(bytes)?[..] else {
            return Err(ErrorKind::Failed.into());
        };
        let fields: Vec<AnyRef> = signed_part.decode_as()?;
        let is_version_1 = fields.first().is_some_and(|first| first.tag() == Tag::Integer);
        let Some([_, _, issuer, validity, subject, key, optional @ ..]) = fields.get(usize::from(!is_version_1)..)
        else {
            return Err(ErrorKind::Failed.into());
        };
        let [not_before, not_after] = validity.decode_as::<Vec<AnyRef>>()?[..] else {
            return Err(ErrorKind::Failed.into());
        };
        let extensions = optional.iter().find(|field| field.tag().number().value() == 3);
        Ok(Self {
            issuer: *issuer,
            subject: *subject,
            key: key.to_der()?.into(),
            not_before: time(not_before)?,
            not_after: time(not_after)?,
            is_version_1,
            extensions: extensions.map(|field| Extensions::from_der(field.value())).transpose()?.unwrap_or_default(),
            signed_part: signed_part.to_der()?,
            signature: signature.decode_as()?,
        })
    }

    pub(super) fn key(&self) -> &SubjectPublicKeyInfoDer<'static> {
        &self.key
    }

    /// What every certificate of a server's chain must satisfy, its authority too.
    pub(super) fn check(&self, time: UnixTime) -> Result<(), CertificateError> {
        let Self { not_before, not_after, .. } = *self;
        let serves = |usage: ExtendedKeyUsage| {
            usage.0.contains(&oids::ID_KP_SERVER_AUTH) || usage.0.contains(&oids::ANY_EXTENDED_KEY_USAGE)
        };
        if time < not_before {
            Err(CertificateError::NotValidYetContext { time, not_before })
        } else if time > not_after {
            Err(CertificateError::ExpiredContext { time, not_after })
        } else if self.extensions.iter().any(|each| each.critical && !KNOWN_EXTENSIONS.contains(&each.extn_id)) {
            Err(CertificateError::UnhandledCriticalExtension)
        } else if !self.extension()?.is_none_or(serves) {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    /// Whether it may sign a chain that has this many intermediates below it.
    pub(super) fn may_sign(&self, intermediates: usize) -> Result<bool, CertificateError> {
        let is_authority = self.extension()?.map_or(self.is_version_1, |basic: BasicConstraints| {
            basic.ca && basic.path_len_constraint.is_none_or(|max| intermediates <= max.into())
        });
        Ok(is_authority && self.extension()?.is_none_or(|usage: KeyUsage| usage.key_cert_sign()))
    }

    pub(super) fn constrains_names(&self) -> bool {
        self.value(oids::ID_CE_NAME_CONSTRAINTS).is_some()
    }

    /// Whether the two are issues of one certificate, of which neither vouches for the other.
    pub(super) fn is_reissue_of(&self, other: &Self) -> bool {
        let names = oids::ID_CE_SUBJECT_ALT_NAME;
        (self.subject, &self.key, self.value(names)) == (other.subject, &other.key, other.value(names))
    }

    pub(super) fn is_signed_by(&self, issuer: &Self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let (Ok(key), Some(signature)) = (webpki::RawPublicKeyEntity::try_from(&issuer.key), self.signature.as_bytes())
        else {
            return false;
        };
        self.issuer == issuer.subject
            && algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, &self.signed_part, signature).is_ok())
    }

    fn value(&self, id: ObjectIdentifier) -> Option<&[u8]> {
        self.extensions.iter().find(|each| each.extn_id == id).map(|each| each.extn_value.as_bytes())
    }

    fn extension<T: AssociatedOid + DecodeOwned>(&self) -> Result<Option<T>, CertificateError> {
        self.value(T::OID).map(T::from_der).transpose().map_err(|_| CertificateError::BadEncoding)
    }
}

/// A Go program that sets no start date writes the year 1, which counts as 1970 here.
fn time(field: AnyRef) -> der::Result<UnixTime> {
    let is_before_1970 = match field.tag() {
        Tag::UtcTime => matches!(field.value(), [b'5' | b'6', ..]),
        _ => field.value() < b"1970".as_slice(),
    };
    let since = if is_before_1970 { Duration::ZERO } else { Time::from_der(&field.to_der()?)?.to_unix_duration() };
    Ok(UnixTime::since_unix_epoch(since))
}
