//! The controllers against a real etcd and kube-apiserver. [`sexton_sim::notation`] explains how cases are written.

mod broken_kinds;
mod collector;
mod discovery;
mod encodings;
mod namespace_parity;
mod namespaces;
mod quantities;
mod quota_parity;
mod quotas;
mod reaping;
mod requests;
mod start_up;
