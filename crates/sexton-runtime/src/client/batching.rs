//! Reading a busy watch connection in batches, while its events lead to no requests.
//!
//! Most of an event's cost is that of waking up with cold CPU caches, and most events change nothing that matters.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

/// The most that an event is delayed.
const PAUSE: Duration = Duration::from_millis(40);

/// This many small bursts in quick succession, with no request among them, start the pauses.
const STREAK: u32 = 16;

/// A larger burst is a batch already, and a pause could fill the stream's window.
const SMALL_BURST: usize = 128 << 10;

/// What a client tells its connections.
#[derive(Default)]
pub(super) struct Activity {
    requests: AtomicU64,
    may_batch: AtomicBool,
    /// How many of them have ended without our closing them.
    pub(super) losses: AtomicU64,
}

impl Activity {
    pub(super) fn note_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn allow_batches(&self) {
        self.may_batch.store(true, Ordering::Relaxed);
    }
}

/// The recent bursts. A burst is all that could be read without waiting.
struct Rhythm {
    last: Instant,
    requests: u64,
    streak: u32,
}

impl Rhythm {
    fn pauses_after(&mut self, now: Instant, size: usize, requests: u64) -> bool {
        let goes_on = now - self.last < 2 * PAUSE && size < SMALL_BURST && requests == self.requests;
        *self = Self { last: now, requests, streak: if goes_on { STREAK.min(self.streak + 1) } else { 0 } };
        self.streak == STREAK
    }
}

pub(super) struct Batched<S> {
    stream: S,
    activity: Arc<Activity>,
    rhythm: Rhythm,
    burst: usize,
    pause: Option<Pin<Box<Sleep>>>,
    closing: CancellationToken,
}

impl<S> Drop for Batched<S> {
    fn drop(&mut self) {
        self.activity.losses.fetch_add(u64::from(!self.closing.is_cancelled()), Ordering::Relaxed);
    }
}

impl<S> Batched<S> {
    pub(super) fn new(stream: S, activity: Arc<Activity>, closing: CancellationToken) -> Self {
        let rhythm = Rhythm { last: Instant::now(), requests: 0, streak: 0 };
        Self { stream, activity, rhythm, burst: 0, pause: None, closing }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Batched<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let requests = this.activity.requests.load(Ordering::Relaxed);
        if let Some(pause) = this.pause.as_mut().filter(|_| requests == this.rhythm.requests) {
            ready!(pause.as_mut().poll(cx));
        }
        this.pause = None;
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut this.stream).poll_read(cx, buffer);
        this.burst += buffer.filled().len() - before;
        let size = if outcome.is_pending() { std::mem::take(&mut this.burst) } else { 0 };
        if size > 0 && this.activity.may_batch.load(Ordering::Relaxed) {
            // The stream wakes this task when there is more, and only then is the pause waited for.
            this.pause =
                this.rhythm.pauses_after(Instant::now(), size, requests).then(|| Box::pin(tokio::time::sleep(PAUSE)));
        }
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn only_a_run_of_small_quick_bursts_without_a_request_brings_a_pause() {
        // Milliseconds between bursts, their size, requests after each, and whether it comes to a pause.
        let table = [
            (1, 900, 0, true),
            (45, 900, 0, true),
            (100, 900, 0, false),
            (1, SMALL_BURST, 0, false),
            (1, 900, 1, false),
        ];
        for (gap, size, requests, pauses) in table {
            let start = Instant::now();
            let mut rhythm = Rhythm { last: start, requests: 0, streak: 0 };
            let first =
                (1..100).find(|n| rhythm.pauses_after(start + Duration::from_millis(n * gap), size, n * requests));
            assert_eq!(first, pauses.then_some(u64::from(STREAK)), "{gap} {size} {requests}");
        }
    }

    #[tokio::test]
    async fn a_pause_loses_nothing_and_ends_by_itself_or_with_a_request() {
        let ((mut server, client), activity) = (tokio::io::duplex(64), Arc::<Activity>::default());
        activity.allow_batches();
        let mut reader = Batched::new(client, activity.clone(), CancellationToken::new());
        for has_request in [false, true] {
            while reader.pause.is_none() {
                tokio::task::yield_now().await;
                server.write_u8(1).await.unwrap();
                assert_eq!(reader.read_u8().await.unwrap(), 1);
                assert!(reader.read_u8().now_or_never().is_none());
            }
            server.write_u8(2).await.unwrap();
            assert!(reader.read_u8().now_or_never().is_none());
            let byte = if has_request {
                activity.note_request();
                reader.read_u8().now_or_never().unwrap()
            } else {
                reader.read_u8().await
            };
            assert_eq!(byte.unwrap(), 2);
        }
    }
}
