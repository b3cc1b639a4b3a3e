//! The signals that a command and its cluster obey.

use std::io;
use std::process::ExitCode;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// The code that a shell reports for a process that a signal ended.
pub(super) fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 | signal as u8)
}

pub(super) fn listen_for(signal: Signal) -> io::Result<unix::Signal> {
    unix::signal(SignalKind::from_raw(signal.as_raw()))
}

/// The signals that ask for an orderly stop. Any other may kill us: the cluster and the subreaper clean up alone.
pub(super) struct StopSignals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    has_fired: bool,
}

impl StopSignals {
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self { interrupt: listen_for(Signal::INT)?, terminate: listen_for(Signal::TERM)?, has_fired: false })
    }

    pub(super) async fn next(&mut self) -> Signal {
        let signal = tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        };
        self.has_fired = true;
        signal
    }

    /// Whether someone has asked for a stop, and so is not waiting for an explanation.
    pub(super) fn has_fired(&self) -> bool {
        self.has_fired
    }
}
