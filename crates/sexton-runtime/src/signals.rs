//! The signals that ask the process to shut down.

use crate::os::StopSignals;

/// SIGTERM and SIGINT. From the moment this is made, they no longer end the process by themselves.
///
/// On Windows, Ctrl-C and Ctrl-Break count as SIGINT. Closing the console and shutting down count as SIGTERM, and
/// Windows ends the process a few seconds after those.
pub struct Signals(StopSignals);

impl Signals {
    /// Starts listening. Needs a tokio runtime.
    pub fn listen() -> std::io::Result<Self> {
        StopSignals::listen().map(Self)
    }

    /// Waits for the next signal and gives its number. Cancel safe.
    pub async fn next(&mut self) -> u8 {
        self.0.next().await
    }
}
