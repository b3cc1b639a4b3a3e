//! The Compute Engine API, as JSON. Google's crate for it would cost 2.2 GiB and three minutes of CPU to build.

mod client;
mod error;
mod item;
mod operations;
mod pages;

pub(crate) use self::client::{Compute, Request};
pub(crate) use self::item::Item;
pub(crate) use self::operations::Operation;
pub(crate) use self::pages::Collection;
