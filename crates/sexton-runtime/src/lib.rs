//! What any Kubernetes controller needs, such that whatever it starts, stops.
//!
//! - [`Tasks`] owns spawned tasks, reports a panic, and joins them all under a deadline.
//! - [`Client`] talks HTTP/2 to one API server, as a [`Connection`] says, and never retries behind your back.
//! - [`Discovery`] tells what is served, and keeps "unavailable" apart from "absent".
//! - [`Caches`] shares one list-and-watch between all who ask for the same kind, for as long as one of them cares.
//! - [`Elector`] holds a Lease, and its [`Leadership`] says until when writes may be sent.
//! - [`StatusServer`] and [`Metrics`] answer probes and scrapes.

mod backoff;
mod client;
mod connection;
mod discovery;
mod election;
#[cfg(test)]
#[path = "../../sexton-core/tests/parsers/mangle.rs"]
mod mangle;
mod metrics;
mod signals;
mod status;
mod tasks;
mod text;
mod watch;

pub use backoff::Backoff;
pub use client::{Call, Client, RequestError, Status};
pub use connection::{ConnectError, Connection};
pub use discovery::{ApiResource, Discovery, Served};
pub use election::{Election, Elector, InvalidElection, Leadership};
pub use metrics::Metrics;
pub use signals::Signals;
pub use status::{Page, StatusServer};
pub use tasks::{TaskError, Tasks};
pub use text::printable;
pub use watch::{Cache, Caches, Change, Changes, Collection, Identity, View};

/// Locks a mutex whose data is valid at every step, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
