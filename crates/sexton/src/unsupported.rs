//! Stands in for `up`, `envtest` and `binaries` on Windows, where sexton-testenv does not compile.

use std::ffi::OsString;
use std::process::ExitCode;

/// Not available on Windows; use WSL
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    // Anything is accepted, so that the error names the cause and not an unknown flag.
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _ignored: Vec<OsString>,
}

pub(crate) async fn run(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!(
        "`up`, `envtest` and `binaries` are not available on Windows, because a test cluster needs Unix sockets, \
         process groups and /bin/sh; run them in WSL"
    )
}
