//! The engine on graphs far larger than usual. `--nocapture` shows what each costs.

mod chains;
mod cost;
mod dependents;
mod driver;
mod first_lists;
mod kinds;
mod owners;
mod plans;
mod server;
mod waits;
