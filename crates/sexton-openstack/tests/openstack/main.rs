//! `sexton-openstack` on a real API server and the real Keystone, Neutron, Cinder and Octavia.

mod credentials;
mod run;
mod support;
mod sweep;

mod contract {
    sexton_cloud_e2e::contract_tests!(crate::support::OpenStack);
}
