//! Client certificates for users in several groups.
//!
//! Kubernetes reads each group from an Organization of its own, but rcgen keeps one value for each attribute. So the
//! groups are written under spare attribute numbers, which are changed to Organization's as the certificate is signed.

use rcgen::{DistinguishedName, DnType, KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};

const ORGANIZATION: u8 = 10;
/// Unassigned, and one byte long like Organization's, so that no length changes.
const SPARE: std::ops::RangeInclusive<u8> = 108..=127;

/// Adds the groups under spare numbers. Fails with the limit if there are too many.
pub(super) fn add(name: &mut DistinguishedName, groups: &[&str]) -> Result<(), usize> {
    for (group, number) in groups.iter().zip(SPARE) {
        name.push(DnType::CustomDnType(vec![2, 5, 4, number.into()]), *group);
    }
    if groups.len() <= SPARE.len() { Ok(()) } else { Err(SPARE.len()) }
}

/// Turns each spare number in a certificate's DER into Organization's.
pub(super) fn renumber(der: &[u8]) -> Vec<u8> {
    let mut renumbered = der.to_vec();
    for (position, window) in der.windows(6).enumerate() {
        // The object identifier 2.5.4.n, followed by a UTF8String.
        if matches!(window, [0x06, 0x03, 0x55, 0x04, number, 0x0c] if SPARE.contains(number)) {
            renumbered[position + 4] = ORGANIZATION;
        }
    }
    renumbered
}

/// Signs a certificate as it will be once it is renumbered.
pub(super) struct Signer<'a>(pub(super) &'a KeyPair);

impl PublicKeyData for Signer<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Signer<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.0.sign(&renumber(message))
    }
}
