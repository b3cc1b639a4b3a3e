//! The command-line flags that Sexton's programs share, and their handling of signals.
//!
//! This crate is a detail of those programs. It has no public API, and changes with them.

#[doc(hidden)]
pub mod election;
#[doc(hidden)]
pub mod logging;
mod supervise;
mod values;

#[doc(hidden)]
pub use supervise::supervise;
#[doc(hidden)]
pub use values::{Selection, boolean, duration, listen_address, positive, rate};
