//! Questions about one reading of a cluster: who owns what, and what a deletion would take with it.

mod following;
mod graph;
mod plan;
mod simulation;

pub use graph::{Graph, Item, Owner};
pub use plan::{Fate, Outcome};
