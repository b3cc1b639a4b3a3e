//! `sexton run` as a process, against a real etcd and kube-apiserver.

mod connecting;
mod credentials;
mod kubeconfigs;
mod logging;
mod refusing;
mod stopping;
mod support;
