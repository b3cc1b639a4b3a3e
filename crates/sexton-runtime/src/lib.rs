#![doc = include_str!("../README.md")]

mod backoff;
mod client;
mod clusters;
mod connection;
mod discovery;
mod election;
#[cfg(test)]
#[path = "../../sexton-core/tests/parsers/mangle.rs"]
mod mangle;
mod metrics;
mod shards;
mod signals;
mod status;
mod tasks;
mod text;
mod watch;

pub use backoff::Backoff;
pub use client::{Call, Client, RequestError, Status};
#[doc(hidden)]
pub use client::{Continuity, account::Account};
pub use clusters::Clusters;
pub use connection::{ConnectError, Connection, Trust};
pub use discovery::{ApiResource, Discovery, Served};
pub use election::{Election, Elector, InvalidElection, Leadership};
pub use metrics::Metrics;
pub use shards::{Shards, Share};
pub use signals::Signals;
pub use status::{Page, StatusServer};
pub use tasks::{TaskError, Tasks};
pub use text::printable;
pub use watch::{Cache, Caches, Change, Changes, Collection, Identity, PageEnd, SyncState, View};

/// Locks a mutex whose data is valid at every step, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
