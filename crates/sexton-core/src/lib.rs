//! The decisions of Sexton's Kubernetes lifecycle controllers, free of I/O and clocks.
