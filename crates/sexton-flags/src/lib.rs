//! The command-line flags that `sexton` and `sexton-aws` share.
//!
//! This crate is a detail of those two binaries. It has no public API, and changes with them.

#[doc(hidden)]
pub mod election;
#[doc(hidden)]
pub mod logging;
mod values;

#[doc(hidden)]
pub use values::{Selection, boolean, duration, listen_address, positive, rate};
