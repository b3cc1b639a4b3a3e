//! `sexton-gce` on a real API server, and a stand-in for GCE that follows Google's description of the API.

mod api;
mod run;
mod support;
mod sweep;
mod teardown;

mod contract {
    sexton_cloud_e2e::contract_tests!(crate::support::Gce);
}
