//! The Helm chart: rendered by helm, applied to a real API server, and run with its own ServiceAccounts.

mod accounts;
mod fleet;
mod flow_control;
mod layouts;
mod release;
mod scenarios;
mod site;
#[allow(dead_code, unused_imports, reason = "written for the tests of `sexton run`")]
#[path = "../run/support/mod.rs"]
mod support;
mod values;
