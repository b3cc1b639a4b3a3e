//! Kubernetes quantities, in integers.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::model::parse::parse_str;

const NANOS: i128 = 1_000_000_000;

/// By powers of 1000 from 10⁻⁹, and by powers of 1024.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// An amount such as `250m` or `1.5Gi`, exact to 10⁻⁹ and up to 10²⁹, beyond which it saturates.
///
/// It compares by value and prints in the canonical form of its notation. A sum has the notation of its first term
/// that is not zero.
#[derive(Clone, Copy, Debug, Default)]
// Every pod holds several, and an aligned i128 would pad each to 32 bytes.
#[repr(Rust, packed)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

impl Quantity {
    /// The least whole number that is not below it, if that fits.
    pub fn rounded_up(self) -> Option<i64> {
        (self.whole().nanos() / NANOS).try_into().ok()
    }

    fn nanos(self) -> i128 {
        self.nanos
    }

    /// Whether it has the same notation too.
    pub(crate) fn is_identical(self, other: Self) -> bool {
        self == other && self.notation == other.notation
    }

    pub(crate) fn is_zero(self) -> bool {
        self.nanos() == 0
    }

    /// The difference, or zero if `other` is more.
    pub(crate) fn less(self, other: Self) -> Self {
        Self { nanos: self.nanos().saturating_sub(other.nanos()).max(0), ..self }
    }

    /// Rounded up to a whole number.
    pub(crate) fn whole(self) -> Self {
        Self { nanos: self.nanos().saturating_add((-self.nanos()).rem_euclid(NANOS)), ..self }
    }
}

impl From<i64> for Quantity {
    fn from(count: i64) -> Self {
        Self { nanos: i128::from(count) * NANOS, notation: Notation::Decimal }
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let nanos = self.nanos().saturating_add(other.nanos()).max(-i128::MAX);
        Self { nanos, notation: if self.is_zero() { other.notation } else { self.notation } }
    }
}

impl std::ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos().cmp(&other.nanos())
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

impl std::hash::Hash for Quantity {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.nanos().hash(state);
    }
}

/// The text is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InvalidQuantity;

impl fmt::Display for InvalidQuantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expected a quantity such as 250m, 1.5Gi or 1e3")
    }
}

impl std::error::Error for InvalidQuantity {}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let (whole, rest) = unsigned.split_at(digits(unsigned));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits(rest)));
        if whole.is_empty() && fraction.is_empty() {
            return Err(InvalidQuantity);
        }
        let (mut notation, power_of_ten, power_of_1024) = read_suffix(suffix).ok_or(InvalidQuantity)?;
        let decimal_places = i64::try_from(fraction.len()).map_err(|_| InvalidQuantity)?;
        let mut nanos = scale(whole.bytes().chain(fraction.bytes()), power_of_1024, power_of_ten + 9 - decimal_places);
        if matches!(notation, Notation::Binary) {
            // As Kubernetes does.
            nanos = nanos.min(i128::from(i64::MAX) * NANOS);
            notation = if (1..NANOS).contains(&nanos) { Notation::Decimal } else { notation };
        }
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }
}

fn read_suffix(suffix: &str) -> Option<(Notation, i64, u32)> {
    let position =
        |suffixes: &[&str]| (0..).zip(suffixes).find(|(_, each)| **each == suffix).map(|(position, _)| position);
    if let Some(position) = position(&DECIMAL_SUFFIXES) {
        return Some((Notation::Decimal, 3 * i64::from(position) - 9, 0));
    }
    match position(&BINARY_SUFFIXES) {
        Some(position) => Some((Notation::Binary, 0, position)),
        None => Some((Notation::Exponent, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0)),
    }
}

/// `digits` × 1024^`power_of_1024` × 10^`power_of_ten`, rounded up. Worked digit by digit, as there can be any number.
fn scale(digits: impl DoubleEndedIterator<Item = u8>, power_of_1024: u32, power_of_ten: i64) -> i128 {
    let mut digits = digits.rev().map(|digit| i128::from(digit - b'0'));
    let (mut total, mut carry, mut inexact) = (0i128, 0, false);
    for place in power_of_ten.. {
        let Some(digit) = digits.next().or((carry > 0).then_some(0)) else { break };
        let product = (digit << (10 * power_of_1024)) + carry;
        carry = product / 10;
        match (product % 10, u32::try_from(place)) {
            (0, _) => {}
            (_, Err(_)) if place < 0 => inexact = true,
            (digit, place) => {
                total = total.saturating_add(10i128.saturating_pow(place.unwrap_or(u32::MAX)).saturating_mul(digit))
            }
        }
    }
    total.saturating_add(inexact.into())
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nanos, notation) = (self.nanos(), self.notation);
        let reduce = |mut number: i128, base: i128, most: usize| {
            let mut power = 0;
            while power < most && number % base == 0 {
                (number, power) = (number / base, power + 1);
            }
            (number, power)
        };
        match notation {
            _ if nanos == 0 => f.write_str("0"),
            Notation::Binary if nanos % NANOS == 0 && nanos.abs() >= 1024 * NANOS => {
                let (number, power) = reduce(nanos / NANOS, 1024, BINARY_SUFFIXES.len() - 1);
                write!(f, "{number}{}", BINARY_SUFFIXES[power])
            }
            Notation::Exponent => match reduce(nanos, 1000, usize::MAX) {
                (number, 3) => write!(f, "{number}"),
                (number, power) => write!(f, "{number}e{}", 3 * power.cast_signed() - 9),
            },
            Notation::Decimal | Notation::Binary => {
                let (number, power) = reduce(nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{number}{}", DECIMAL_SUFFIXES[power])
            }
        }
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Quantity {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_str(deserializer, |text| text.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_print_as_kubernetes_prints_them() {
        let table = [
            ("0Gi", "0"),
            ("250m 1.5", "1750m"),
            ("512Mi 1Gi", "1536Mi"),
            ("1G 1Gi", "2073741824"),
            ("0 1Gi 1G", "2073741824"),
            ("1Gi 1024M", "2048576Ki"),
            ("1Ei", "1Ei"),
            ("9Ei", "9223372036854775807"),
            ("1000", "1k"),
            ("0.9765625Ki", "1k"),
            ("1.1Ki", "1126400m"),
            ("+.5Mi", "512Ki"),
            ("12e2 800", "2e3"),
            ("1E-3", "1e-3"),
            ("10e-1", "1"),
            ("1E", "1E"),
            ("-1.5", "-1500m"),
            ("0.0000000001", "1n"),
            ("1e-2000000000", "1e-9"),
        ];
        for (terms, expected) in table {
            let sum = terms.split(' ').fold(Quantity::default(), |sum, term| sum + term.parse().unwrap());
            assert_eq!(sum.to_string(), expected, "{terms}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "Gi", ".", "-", "1K", "1 ", "1gi", "1e", "1e1.5", "1.2.3", "--1", "1e99999999999", "١"] {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity), "{text}");
        }
    }
}
