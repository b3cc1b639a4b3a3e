//! The commands that give tests a cluster.

mod cluster_flags;
mod contexts;
pub(crate) mod envtest;
mod options;
mod signals;
mod subreaper;
pub(crate) mod up;
mod verdict;
