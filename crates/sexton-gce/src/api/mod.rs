//! The Compute Engine API, as JSON. Google's crate for it takes longer to build than all the rest of this program.

mod client;
mod error;
mod item;
mod operations;
mod pages;

pub(crate) use self::client::{Compute, Request};
pub(crate) use self::item::Item;
pub(crate) use self::operations::Operation;
pub(crate) use self::pages::Collection;
