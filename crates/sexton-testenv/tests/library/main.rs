//! What the library offers to the author of an operator, on the real servers.

mod cluster;
mod deletions;
mod isolation;
mod leaks;
mod options;
mod outer;
