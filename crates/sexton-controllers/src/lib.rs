//! Sexton's Kubernetes lifecycle controllers, ready to run in any process.
