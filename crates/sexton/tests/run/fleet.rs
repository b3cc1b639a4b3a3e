//! `sexton run` on many clusters, each a real etcd and kube-apiserver.

mod directory;
mod leaves;
mod replicas;
mod secrets;
