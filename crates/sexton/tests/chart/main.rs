//! The Helm chart: rendered by helm, applied to a real API server, and run with its own ServiceAccounts.

mod accounts;
mod fixture;
mod fleet;
mod flow_control;
mod guard;
mod layouts;
mod monitor;
mod registry;
mod release;
mod scenarios;
mod values;

const SEXTON: &str = env!("CARGO_BIN_EXE_sexton");
