//! Caches that are fed by shared watches, like client-go's informers.
//!
//! `caches` starts one `reflector` for each watch that is asked for, and stops it when nobody holds it. The reflector
//! lists and watches into a `store`, which callers read through the handles in `cache`.

pub(crate) mod cache;
pub(crate) mod caches;
mod event;
mod reflector;
pub(crate) mod shared;
mod splitter;
pub(crate) mod store;
pub(crate) mod view;
