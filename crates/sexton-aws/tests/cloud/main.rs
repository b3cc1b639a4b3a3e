//! `sexton-aws` on a real API server and moto, behind a proxy that adds what makes AWS hard.

mod api_faults;
mod balancers;
mod in_use;
mod load;
mod released;
mod support;
mod sweep;
mod teardown;
mod volumes;

mod contract {
    sexton_cloud_e2e::contract_tests!(crate::support::Aws);
}
