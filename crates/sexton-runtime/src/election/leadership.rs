//! The outcome of an election, as a deadline.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// How long leadership lasts when there is no election.
pub(crate) const FOREVER: Duration = Duration::from_secs(20 * 365 * 86_400);

/// Whether this process may write, and until when.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    pub(crate) fn new(held_until: watch::Receiver<Option<Instant>>) -> Self {
        Self(held_until)
    }

    /// The deadline for sending writes, if it has not passed. It is read from the clock, so it lapses even in a
    /// process that was frozen or cut off. Pass it to [`Call::not_after`](crate::Call::not_after).
    pub fn held_until(&self) -> Option<Instant> {
        self.0.borrow().filter(|until| Instant::now() < *until)
    }

    /// Resolves when the Lease is won, renewed or lost. It does not resolve when a deadline passes. Cancel safe.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Drives `work`, and drops it when the Lease lapses. The Lease is checked before each poll, so a process that was
    /// frozen past its deadline does no more work.
    #[doc(hidden)]
    pub async fn while_held(&mut self, work: impl Future<Output = ()>) {
        let mut work = pin!(work);
        while let Some(until) = self.held_until() {
            let (view, mut expiry) = (self.clone(), pin!(tokio::time::sleep_until(until)));
            let has_ended = std::future::poll_fn(|cx| {
                if expiry.as_mut().poll(cx).is_ready() || view.held_until().is_none() {
                    return Poll::Ready(false);
                }
                work.as_mut().poll(cx).map(|()| true)
            });
            tokio::select! {
                has_ended = has_ended => if has_ended { return },
                () = self.changed() => {}
            }
        }
    }
}
