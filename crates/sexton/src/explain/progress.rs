//! A line on standard error while a read takes long.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use super::format::note;

/// A terminal's line is rewritten. A log gets a new one, and so seldom.
const ON_TERMINAL: Duration = Duration::from_millis(300);
const IN_LOG: Duration = Duration::from_secs(3);

pub(super) struct Progress {
    terminal: bool,
    last: Instant,
    shown: bool,
}

impl Progress {
    pub(super) const TICK: Duration = ON_TERMINAL;

    pub(super) fn new() -> Self {
        Self { terminal: std::io::stderr().is_terminal(), last: Instant::now(), shown: false }
    }

    pub(super) fn show(&mut self, done: usize, total: usize, what: &str) {
        if self.last.elapsed() >= if self.terminal { ON_TERMINAL } else { IN_LOG } {
            let (start, end) = if self.terminal { ("\r", "") } else { ("", "\n") };
            note(&format!("{start}read {done} of {total} {what}{end}"));
            (self.last, self.shown) = (Instant::now(), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown && self.terminal {
            note(&format!("\r{:60}\r", ""));
        }
    }
}
