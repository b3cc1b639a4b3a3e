//! Drives the real core against a model of the API server, from a seed. Not published.
//!
//! A [`Scenario`] is a list of what users do and what goes wrong. An oracle checks each write against the model's
//! true state, and the end state once the faults have stopped.

mod admission;
mod brake;
mod faults;
mod kind;
mod liveness;
mod mangle;
pub mod notation;
mod oracle;
pub mod protobuf;
mod reaping;
mod scenario;
mod server;
mod shrink;
mod store;
mod tables;
mod users;
mod watches;
mod world;

pub use kind::Kind;
pub use mangle::for_mangled;
pub use scenario::Scenario;
pub use shrink::{Failure, check};
pub use store::{Place, Store, Stored};
pub use world::{Statistics, settle};
