//! The `sexton` command line.

fn main() {}
