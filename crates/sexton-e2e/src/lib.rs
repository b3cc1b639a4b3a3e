//! Support code for tests on a real etcd and kube-apiserver. Not published.
//!
//! This crate's `tests` folder tests the controllers as a library. A test that runs a binary lives in that binary's
//! crate, which has this one as a dev-dependency. Everything here listens on loopback only, and panics on failure.
//!
//! | To | Use |
//! |---|---|
//! | wait for a condition | [`wait_until`], [`wait_for`] |
//! | get a cluster | [`shared`], [`bare_cluster`], [`PooledCluster`], [`AuditedCluster`], [`Environment`] |
//! | read and write objects | [`Api`], [`Kind`] |
//! | build and check a graph of owners | [`Scene`], [`Canary`] |
//! | run a program | [`Home`], [`Process`], [`Scratch`], [`ControllerManager`] |
//! | disturb connections or requests | [`TcpProxy`], [`fault_proxy`], [`Webhook`] |
#![expect(missing_docs, reason = "only tests use these items, and many are explained by their names")]

mod api;
mod audited_cluster;
mod canary;
mod clusters;
mod controller_manager;
mod endpoints;
mod envtest;
pub mod fault_proxy;
mod home;
mod kind;
mod kubeconfig;
pub mod namespaces;
mod process;
pub mod quotas;
mod scene;
mod scratch;
mod tcp_proxy;
mod wait;
mod webhook;

pub use api::{Api, Response, items, owner_reference};
pub use audited_cluster::AuditedCluster;
pub use canary::Canary;
pub use clusters::{PooledCluster, bare_cluster, shared};
pub use controller_manager::ControllerManager;
pub use envtest::Environment;
pub use home::Home;
pub use kind::Kind;
pub use kubeconfig::{credential, exec_user, kubeconfig_of, with_user};
pub use process::Process;
pub use scene::Scene;
pub use scratch::Scratch;
pub use sexton_sim::notation::HOLD;
pub use tcp_proxy::{TcpProxy, closed_port};
pub use wait::{LONG_TIMEOUT, Observation, TIMEOUT, wait_blocking, wait_for, wait_until, wait_within};
pub use webhook::Webhook;
