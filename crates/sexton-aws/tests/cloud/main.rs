//! `sexton-aws` on a real API server and moto, behind a proxy that adds what makes AWS hard.

mod api_faults;
mod balancers;
mod chart;
mod crashes;
mod support;
mod sweep;
mod teardown;
mod volumes;
