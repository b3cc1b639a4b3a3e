#![doc = include_str!("../README.md")]

#[doc(hidden)]
pub mod cloud;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod command;
#[doc(hidden)]
pub mod decide;
#[doc(hidden)]
pub mod run;
#[doc(hidden)]
pub mod sweep;
