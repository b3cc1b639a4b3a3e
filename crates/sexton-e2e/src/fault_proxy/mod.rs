//! An HTTP/2 proxy in front of API servers, which records each request and injects faults.

mod connections;
mod requests;

pub use connections::FaultProxy;
pub use requests::{Damage, Fault, Injector, Recorded};
