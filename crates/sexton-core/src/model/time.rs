//! The caller's clock.

use std::ops::Add;
use std::time::Duration;

/// A moment, counted from the Unix epoch. The caller must never let it run backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(Duration);

impl Time {
    /// The moment that lies `elapsed` after the Unix epoch.
    pub const fn from_epoch(elapsed: Duration) -> Self {
        Self(elapsed)
    }

    /// How long after `earlier` this is; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// The first moment after this one that is a whole number of periods from the epoch.
    pub(crate) fn next_multiple_of(self, period: Duration) -> Self {
        let past = self.0.as_nanos().checked_rem(period.as_nanos()).and_then(|nanos| u64::try_from(nanos).ok());
        self + period.saturating_sub(Duration::from_nanos(past.unwrap_or(0)))
    }

    pub(crate) fn from_seconds(seconds: i64) -> Self {
        Self(Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    /// RFC 3339 in whole seconds, as Kubernetes writes times.
    pub(crate) fn to_rfc3339(self) -> String {
        let seconds = i64::try_from(self.0.as_secs()).ok();
        seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()).unwrap_or_default().to_string()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// A time in an object, in seconds from the Unix epoch. Zero for one that cannot be read.
#[derive(Clone, Copy)]
pub(crate) struct Timestamp(i64);

impl Timestamp {
    /// Zero too if it does not fit.
    pub(crate) fn seconds(self) -> u32 {
        self.0.try_into().unwrap_or(0)
    }

    pub(crate) fn time(self) -> Time {
        Time::from_seconds(self.0)
    }
}

impl<'de> serde::Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl serde::de::Visitor<'_> for Visitor {
            type Value = Option<jiff::Timestamp>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a time")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(text.parse().ok())
            }

            /// As protobuf has it.
            fn visit_i64<E>(self, seconds: i64) -> Result<Self::Value, E> {
                Ok(jiff::Timestamp::from_second(seconds).ok())
            }
        }

        Ok(Self(deserializer.deserialize_str(Visitor)?.map_or(0, jiff::Timestamp::as_second)))
    }
}

/// The earliest of some optional deadlines.
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}
