//! What the library offers to the author of an operator, on the real servers.

mod cluster;
mod deletions;
mod diagnosis;
mod isolation;
mod leaks;
mod node;
mod options;
mod outer;
