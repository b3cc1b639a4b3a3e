//! The identity of an object.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Bound;
use std::sync::Arc;

use crate::model::parse::parse_str;

/// An object's `metadata.uid`. The API server's own uids take no allocation; any other text is kept as it is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(Repr);

/// Every entry of the index holds one or two, so this is laid out to take 16 bytes: the pointer is thin, and the
/// variants are told apart by the half that cannot be zero.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Text(Option<Arc<String>>),
    Uuid(u64, NonZeroU64),
}

const HYPHENS: [usize; 4] = [8, 13, 18, 23];

impl Uid {
    /// The uid of an object that has none, as some aggregated APIs serve them. It sorts first.
    pub(crate) const MISSING: Self = Self(Repr::Text(None));

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self.0, Repr::Text(None))
    }

    /// The range of the keys that begin with this uid. `first_with` gives the least key for a uid.
    pub(crate) fn range<K>(&self, first_with: impl Fn(Self) -> K) -> (Bound<K>, Bound<K>) {
        let end = self.successor().map_or(Bound::Unbounded, |next| Bound::Excluded(first_with(next)));
        (Bound::Included(first_with(self.clone())), end)
    }

    /// The next uid in sort order, unless this is the last.
    fn successor(&self) -> Option<Self> {
        Some(Self(match &self.0 {
            Repr::Text(_) => Repr::Text(Some(Arc::new(format!("{self}\0")))),
            Repr::Uuid(high, NonZeroU64::MAX) => Repr::Uuid(high.checked_add(1)?, NonZeroU64::MIN),
            Repr::Uuid(high, low) => Repr::Uuid(*high, low.saturating_add(1)),
        }))
    }
}

/// Only the lower-case form is packed, so that every uid prints exactly as it was read.
fn parse_uuid(text: &str) -> Option<u128> {
    if text.len() != 36 {
        return None;
    }
    text.bytes().enumerate().try_fold(0u128, |value, (position, byte)| match (HYPHENS.contains(&position), byte) {
        (true, b'-') => Some(value),
        (false, b'0'..=b'9') => Some(value << 4 | u128::from(byte - b'0')),
        (false, b'a'..=b'f') => Some(value << 4 | u128::from(byte - b'a' + 10)),
        _ => None,
    })
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let packed = |value: u128| Some(Repr::Uuid((value >> 64) as u64, NonZeroU64::new(value as u64)?));
        Self(
            parse_uuid(text)
                .and_then(packed)
                .unwrap_or_else(|| Repr::Text((!text.is_empty()).then(|| Arc::new(text.into())))),
        )
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self::MISSING
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Text(text) => f.write_str(text.as_deref().map_or("", String::as_str)),
            Repr::Uuid(high, low) => {
                let low = low.get();
                let (a, b, c) = (high >> 32, high >> 16 & 0xffff, high & 0xffff);
                write!(f, "{a:08x}-{b:04x}-{c:04x}-{:04x}-{:012x}", low >> 48, low & 0xffff_ffff_ffff)
            }
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl serde::Serialize for Uid {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Uid {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_str(deserializer, |text| Some(Self::from(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_uid_prints_as_it_was_read() {
        let texts = [
            "",
            "gone",
            "00000000-0000-0000-0000-000000000000",
            "00000000-0000-0000-0000-000000000001",
            "f47ac10b-58cc-4372-a567-0e02b2c3d479",
            "F47AC10B-58CC-4372-A567-0E02B2C3D479",
            "f47ac10b058cc-4372-a567-0e02b2c3d479",
            "é47ac10b-58cc-4372-a567-0e02b2c3d47",
        ];
        for text in texts {
            assert_eq!(Uid::from(text).to_string(), text);
        }
        assert_ne!(Uid::from(texts[4]), Uid::from(texts[5]));
        assert_eq!(size_of::<Uid>(), 16);
    }

    #[test]
    fn no_uid_sorts_between_one_and_its_successor() {
        let mut uids = ["", "a", "ab", "00000000-0000-0000-ffff-ffffffffffff", "00000000-0000-0001-0000-000000000001"]
            .map(Uid::from);
        uids.sort();
        for [uid, next] in uids.array_windows() {
            assert!(uid.successor().is_some_and(|successor| *uid < successor && successor <= *next), "{uid}");
        }
        assert_eq!(Uid::from("ffffffff-ffff-ffff-ffff-ffffffffffff").successor(), None);
    }
}
