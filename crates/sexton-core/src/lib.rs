//! The decisions of Sexton's Kubernetes lifecycle controllers.
//!
//! This crate opens no socket and reads no clock. An [`Engine`] holds one cluster's state: its `handle_*` methods
//! take watch events, replies and the time, and its `poll_*` methods give the watches and requests that it wants.
//! To run the controllers, use `sexton-controllers`, which does that I/O.

mod barrier;
mod catalog;
mod chores;
mod collector;
mod context;
mod controller;
mod discovery;
mod engine;
pub mod explain;
mod history;
mod index;
mod kinds;
mod namespace;
mod object;
mod outbox;
mod pace;
mod quota;
mod report;
mod request;
mod restore;
mod scheduler;
mod settings;
mod time;
mod uid;
mod waits;
pub mod wire;

pub use catalog::{Catalog, Resource, Verbs};
pub use chores::Binding;
pub use engine::{Engine, RequestId};
pub use kinds::{KindId, Shape, SyncState, WatchCommand};
pub use namespace::{Condition, NamespaceState};
pub use object::{Detail, Object, OwnerRef};
pub use quota::usage::{Amounts, Quota, Usage};
pub use quota::{InvalidQuantity, Quantity};
pub use report::{KindReport, QueueReport, Report, WaitReport};
pub use request::{Edit, Failure, Propagation, Reason, Reply, Request, Warning, WatchEvent};
pub use settings::Settings;
pub use time::Time;
pub use uid::Uid;

/// A short string. Namespaces, kinds and most names fit inline, so repeating one allocates nothing.
pub type Name = smol_str::SmolStr;
