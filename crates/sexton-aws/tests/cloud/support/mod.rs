//! The mock of AWS, the proxy in front of it, and the fixture that joins them to a cluster.

mod account;
mod fixture;
mod moto;
mod proxy;
mod wire;

pub(crate) use self::account::{Account, OWNED, provider};
pub(crate) use self::fixture::{CLAIMS, Fixture, SERVICES, VOLUMES};
pub(crate) use self::proxy::{Fault, Proxy};
