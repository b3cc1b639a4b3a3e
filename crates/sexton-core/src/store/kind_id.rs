//! The identity of a kind.

/// Names a kind for as long as it is served, across changes of version. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub(super) u64);

impl KindId {
    pub(crate) const FIRST: Self = Self(0);

    #[cfg(test)]
    pub(crate) const fn for_test(number: u64) -> Self {
        Self(number)
    }
}
