//! The engine on graphs far larger than usual. `--nocapture` shows what each costs.

mod chains;
mod crowds;
mod kinds;
mod meter;
mod owners;
mod plans;
mod server;
mod waits;
mod world;
