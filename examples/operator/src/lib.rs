//! An operator that copies each Note into a ConfigMap, and pins it to its namespace's board.

pub mod controller;
pub mod note;
pub mod webhooks;

/// Any error.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
