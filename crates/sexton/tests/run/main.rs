//! `sexton run` as a process, against a real etcd and kube-apiserver.

mod connecting;
mod controllers;
mod credentials;
mod election;
mod kubeconfigs;
mod logging;
mod outages;
mod refusing;
mod status;
mod stopping;
mod support;
