//! `sexton run` on many clusters, each a real etcd and kube-apiserver.

mod directory;
mod leaves;
mod replicas;
mod secrets;
#[allow(dead_code, unused_imports, reason = "written for the tests of `sexton run`")]
#[path = "../run/support/mod.rs"]
mod support;
