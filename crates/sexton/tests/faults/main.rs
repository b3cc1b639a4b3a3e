//! `sexton run` as a process, behind a proxy that injects faults, against a real etcd and kube-apiserver.

mod servers;
