//! OpenStack's APIs: the configuration, the login, single requests and lists.

mod catalog;
mod config;
mod error;
mod pages;
mod session;

pub(crate) use self::catalog::Service;
pub(crate) use self::config::Config;
pub(crate) use self::pages::Collection;
pub(crate) use self::session::{Request, Session};
