//! `sexton-runtime`'s caches on real servers, with their tasks and connections counted.

mod credentials;
mod fixture;
mod lifetime;
mod reading;
