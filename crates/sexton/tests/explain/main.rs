//! `why`, `plan`, `tree` and `scan` as processes, on real servers that run no controller, so that deletions stay stuck.

mod manners;
mod plan;
mod scan;
mod support;
mod tree;
mod why;
