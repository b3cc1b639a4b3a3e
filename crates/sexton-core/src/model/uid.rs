//! The identity of an object.

use std::fmt;
use std::sync::Arc;

use crate::model::parse::parse_str;

/// An object's `metadata.uid`. The API server's own uids take no allocation; any other text is kept as it is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Missing,
    Uuid(u64, u64),
    Text(Arc<str>),
}

const HYPHENS: [usize; 4] = [8, 13, 18, 23];

impl Uid {
    /// The uid of an object that has none, as some aggregated APIs serve them. It sorts first.
    pub(crate) const MISSING: Self = Self(Repr::Missing);

    pub(crate) fn is_missing(&self) -> bool {
        self.0 == Repr::Missing
    }

    /// The next uid in sort order, to end a range with.
    pub(crate) fn successor(&self) -> Self {
        Self(match &self.0 {
            Repr::Missing => Repr::Uuid(0, 0),
            Repr::Uuid(u64::MAX, u64::MAX) => Repr::Text("".into()),
            Repr::Uuid(high, u64::MAX) => Repr::Uuid(high + 1, 0),
            Repr::Uuid(high, low) => Repr::Uuid(*high, low + 1),
            Repr::Text(text) => Repr::Text(format!("{text}\0").into()),
        })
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
        Self(match parse_uuid(text) {
            Some(value) => Repr::Uuid((value >> 64) as u64, value as u64),
            None if text.is_empty() => Repr::Missing,
            None => Repr::Text(text.into()),
        })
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
            Repr::Missing => Ok(()),
            Repr::Text(text) => f.write_str(text),
            Repr::Uuid(high, low) => {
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
            "00000000-0000-0000-0000-000000000001",
            "f47ac10b-58cc-4372-a567-0e02b2c3d479",
            "F47AC10B-58CC-4372-A567-0E02B2C3D479",
            "f47ac10b058cc-4372-a567-0e02b2c3d479",
            "é47ac10b-58cc-4372-a567-0e02b2c3d47",
        ];
        for text in texts {
            assert_eq!(Uid::from(text).to_string(), text);
        }
        assert_ne!(Uid::from(texts[3]), Uid::from(texts[4]));
    }
}
