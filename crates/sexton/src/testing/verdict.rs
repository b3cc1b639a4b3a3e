//! What is said, and which code is given, once the command has ended.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;

use sexton_runtime::printable;
use sexton_testenv::envtest::Report;

const LEAKED: u8 = 3;
/// Of each cluster.
const MAX_LEFTOVERS: usize = 100;

/// A variable that keeps `go test` from answering out of its cache, which would start no cluster and so hide a leak.
/// Go ignores a setting that it does not know, but it is part of each cached result's key.
pub(super) fn without_go_cache() -> (&'static str, OsString) {
    let mut value = std::env::var_os("GODEBUG").unwrap_or_default();
    let separator = if value.is_empty() { "" } else { "," };
    value.push(format!("{separator}sextonrun={}", jiff::Timestamp::now().as_nanosecond()));
    ("GODEBUG", value)
}

/// Silent if the command succeeded and left nothing, or if the clusters have nothing to say.
pub(super) fn give(code: ExitCode, reports: &[Report], fail_on_leak: bool) -> ExitCode {
    let (mut text, has_failed) = (String::new(), code != ExitCode::SUCCESS);
    let mut has_leaked = false;
    for Report { title, diagnosis, leftovers } in reports {
        let title = printable(title);
        let leaks = fail_on_leak && !has_failed && !leftovers.as_ref().is_ok_and(Vec::is_empty);
        if (has_failed || leaks) && !diagnosis.is_empty() {
            _ = write!(text, "\nWhat the cluster {title} knows:\n{diagnosis}");
        }
        match leftovers {
            _ if !leaks => {}
            Ok(objects) => {
                _ = writeln!(text, "\nerror: objects are left in the cluster {title}:");
                objects.iter().take(MAX_LEFTOVERS).for_each(|object| _ = writeln!(text, "  {object}"));
                if objects.len() > MAX_LEFTOVERS {
                    _ = writeln!(text, "  and {} more", objects.len() - MAX_LEFTOVERS);
                }
            }
            Err(why) => {
                _ = writeln!(text, "\nerror: cannot tell what is left in the cluster {title}: {}", printable(why))
            }
        }
        has_leaked |= leaks;
    }
    _ = std::io::stderr().write_all(text.as_bytes());
    if has_leaked { ExitCode::from(LEAKED) } else { code }
}
