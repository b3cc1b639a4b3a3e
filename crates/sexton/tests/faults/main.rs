//! `sexton run` as a process, behind a proxy that injects faults, against a real etcd and kube-apiserver.
//!
//! Each case must reach its end with nothing wrongly deleted, within a number of requests that the proxy counts.

mod admission;
mod busy;
mod connections;
mod crashes;
mod discovery;
mod fixture;
mod lag;
mod refusals;
mod replies;
mod servers;
mod storage;
mod workload;

const SEXTON: &str = env!("CARGO_BIN_EXE_sexton");
