//! Runs a cloud's program on a real API server, with a [`Proxy`] in front of the cloud. Not published.
//!
//! A cloud's tests implement [`TestCloud`], and call [`contract_tests!`] for what every cloud must do. Everything here
//! listens on loopback only, and panics on failure.
#![expect(missing_docs, reason = "only tests use these items, and many are explained by their names")]

pub mod contract;
mod fixture;
pub mod http;
mod proxy;
mod python;
mod report;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

pub use crate::fixture::{CLAIMS, Fixture, NODES, SERVICES, VOLUMES};
pub use crate::proxy::{Backend, Call, Fault, Proxy};
pub use crate::python::python_with;
pub use crate::report::Report;

/// An account or project of one test's own.
pub trait TestCloud: Sized {
    /// As in the program's name and the chart's values.
    const NAME: &str;
    const CLASS: &str;
    const PROVISIONER: &str;
    /// Where the first two nodes are.
    const ZONE: &str;
    /// The annotation, with its value, that gets a Service a public address of its own.
    const PUBLIC: [&str; 2];
    /// How many resources such a Service has with one port, and how many writes make them.
    const RESOURCES_OF_A_SERVICE: usize;
    const WRITES_OF_A_SERVICE: usize;

    type Backend: Backend;

    fn open() -> Self;

    fn proxy(&self) -> &Proxy<Self::Backend>;

    /// The program, in an environment that leads to the proxy and to no real cloud. `policies` are the names of the
    /// permissions in the docs that it has, joined by `+`.
    fn program(&self, policies: &str) -> Command;

    /// What `run`, `sweep` or `teardown` needs on this cloud.
    fn flags(&self, command: &str, cluster_uid: &str) -> Vec<String>;

    /// The same for the chart.
    fn chart_values(&self) -> Value;

    /// Makes a server, and returns its Node, whose name is what a load balancer calls it.
    fn add_server(&self, zone: &str) -> Value;

    fn remove_server(&self, node: &str);

    /// The ids of all that a controller can make, and that was not there at first.
    fn all(&self) -> BTreeSet<String>;

    /// Whether there is one load balancer, which the Service announces and which leads each port to `nodes`.
    fn routes_to(&self, service: &Value, nodes: &[String]) -> bool;
}
