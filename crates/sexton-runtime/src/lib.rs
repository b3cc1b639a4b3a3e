#![doc = include_str!("../README.md")]

mod backoff;
mod client;
mod clusters;
mod collection;
mod connection;
mod deprecated;
mod discovery;
mod election;
mod lease;
mod metrics;
mod os;
mod shards;
mod shutdown;
mod signals;
mod status;
mod sync;
mod tasks;
mod text;
mod watch;
mod webhook;
mod work_queue;

pub use backoff::Backoff;
pub use client::Client;
#[doc(hidden)]
pub use client::activity::ConnectionEpoch;
pub use client::call::Call;
pub use client::error::{RequestError, Status};
pub use client::list::ListMeta;
#[doc(hidden)]
pub use client::list::list_pages;
#[doc(hidden)]
pub use client::service_account::ServiceAccountClient;
pub use clusters::Clusters;
pub use collection::Collection;
pub use connection::Connection;
pub use connection::error::ConnectError;
pub use connection::trust::Trust;
pub use deprecated::*;
pub use discovery::Discovery;
pub use discovery::document::ApiResource;
pub use discovery::served::Served;
pub use election::Elector;
pub use election::config::{Election, InvalidElection};
pub use election::leadership::Leadership;
pub use metrics::Metrics;
pub use shards::Shards;
pub use shards::assigner::Share;
pub use signals::Signals;
pub use status::{Page, StatusServer};
pub use tasks::{TaskError, Tasks};
pub use text::printable;
pub use watch::cache::{Cache, Changes};
pub use watch::caches::Caches;
pub use watch::shared::SyncState;
pub use watch::store::Change;
#[doc(hidden)]
pub use watch::view::Decoder;
pub use watch::view::{Identity, View};
#[doc(hidden)]
pub use webhook::{ServingCertificate, WebhookServer};

/// What Sexton's own programs share. It is no public API, and changes with them.
#[doc(hidden)]
pub mod internal {
    pub use crate::shutdown::{DISCONNECT_TIMEOUT, SHUTDOWN_TIMEOUT, shut_down};
    pub use crate::text::with_causes;
    pub use crate::work_queue::{ObjectKey, QueueStats, Requeue, Trigger, WorkQueue};
}
