//! `sexton run` as a process, against a real etcd and kube-apiserver.

mod connecting;
mod controllers;
mod credentials;
mod election;
mod fleet;
mod kubeconfigs;
mod logging;
mod outages;
mod refusing;
mod status;
mod stopping;

const SEXTON: &str = env!("CARGO_BIN_EXE_sexton");
