//! The programs under measurement, and what Linux says of them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The `sexton` beside this program. Under `cargo run` it is built first, so that it is never stale.
pub(crate) fn sexton() -> Result<PathBuf> {
    if let Some(cargo) = std::env::var_os("CARGO") {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let built = Command::new(cargo).args(["build", "--bin", "sexton", "--profile", profile]).status()?;
        ensure!(built.success(), "cannot build sexton");
    }
    let path = std::env::current_exe()?.with_file_name("sexton");
    ensure!(path.is_file(), "{} is missing: start the benchmark with cargo run", path.display());
    Ok(path)
}

/// A field of `/proc/PID/status`, such as `VmRSS` or `VmHWM`, in MiB.
pub(crate) fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_matches(|character: char| !character.is_ascii_digit()).parse::<f64>()? / 1024.0)
}
