//! The commands other than `run`, as processes.
//!
//! `why`, `plan`, `tree` and `scan` are tested on real servers that run no controller, so that deletions stay stuck.

mod binaries;
mod conventions;
mod fixture;
mod plan;
mod scan;
mod tree;
mod up;
mod why;

const SEXTON: &str = env!("CARGO_BIN_EXE_sexton");
