//! A real etcd and kube-apiserver with garbage collection, for tests.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = sexton_testenv::Cluster::builder().crd_path("config/crd/bases").start().await?;
//! println!("{}", cluster.client().apiserver_version().await?.git_version);
//! cluster.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Tests that need only a namespace of their own share one cluster:
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let namespace = sexton_testenv::namespace().await?;
//! let client = namespace.client();
//! # Ok(())
//! # }
//! ```
//!
//! The servers come from the folder that `KUBEBUILDER_ASSETS` names, else from the cache, else they are downloaded
//! once. No process and no temporary file outlives the [`Cluster`], however the process that holds it ends.

mod api;
mod api_server;
mod binaries;
mod blocking;
mod builder;
mod choice;
mod cluster;
mod controllers;
mod crd;
mod credentials;
mod diagnosis;
mod environment;
#[doc(hidden)]
pub mod envtest;
mod error;
mod etcd;
mod fleet;
mod json;
mod leaks;
mod manifests;
mod namespace;
mod node;
mod roles;
mod sandbox;
mod server;
mod shared;
mod user;
mod webhooks;
mod workloads;

pub use api_server::ApiServer;
#[doc(hidden)]
pub use binaries::helm;
pub use binaries::{Pruned, StoredBinaries};
pub use builder::Builder;
pub use choice::Controller;
pub use cluster::Cluster;
pub use diagnosis::Diagnosis;
pub use error::{Error, Result};
pub use etcd::Snapshot;
pub use fleet::Fleet;
pub use leaks::{Leftover, assert_no_tasks};
pub use namespace::TestNamespace;
pub use shared::namespace;
pub use user::User;
pub use webhooks::Webhooks;
