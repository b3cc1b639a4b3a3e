//! Released names that have been replaced.

/// The former name of [`ResourceList`](crate::ResourceList).
#[deprecated(note = "use `ResourceList`")]
pub type Amounts = crate::model::ResourceList;

/// The former name of [`ClaimRef`](crate::ClaimRef).
#[deprecated(note = "use `ClaimRef`")]
pub type Binding = crate::model::ClaimRef;
