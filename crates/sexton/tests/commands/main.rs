//! The commands other than `run`, as processes.
//!
//! `why`, `plan`, `tree` and `scan` are tested on real servers that run no controller, so that deletions stay stuck.
//! The fixes of `why` are tested with controllers, so that deletions can end.

mod admission;
mod binaries;
mod brake;
mod conventions;
mod dumps;
mod envtest;
mod fixes;
mod fixture;
mod guard;
mod guard_faults;
mod monitor;
mod plan;
mod plan_sets;
mod public_reports;
mod scan;
mod summary;
mod tree;
mod up;
mod why;

const SEXTON: &str = env!("CARGO_BIN_EXE_sexton");
