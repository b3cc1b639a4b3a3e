//! Reading a busy watch connection in batches, while its events lead to no requests.
//!
//! Most of an event's cost is that of waking up with cold CPU caches, and most events change nothing that matters.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;

/// The most that an event is delayed.
const PAUSE: Duration = Duration::from_millis(40);

/// This many small bursts in quick succession, with no request among them, start the pauses.
const BURSTS_BEFORE_PAUSE: u32 = 16;

/// A larger burst is a batch already, and a pause could fill the stream's window.
const SMALL_BURST_BYTES: usize = 128 << 10;

/// The recent bursts. A burst is all that could be read without waiting.
struct BurstHistory {
    last: Instant,
    requests: u64,
    streak: u32,
}

impl BurstHistory {
    fn pauses_after(&mut self, now: Instant, size: usize, requests: u64) -> bool {
        let continues = now - self.last < 2 * PAUSE && size < SMALL_BURST_BYTES && requests == self.requests;
        *self =
            Self { last: now, requests, streak: if continues { BURSTS_BEFORE_PAUSE.min(self.streak + 1) } else { 0 } };
        self.streak == BURSTS_BEFORE_PAUSE
    }
}

pub(super) struct BatchedStream<S> {
    stream: S,
    activity: Arc<Activity>,
    history: BurstHistory,
    burst: usize,
    pause: Option<Pin<Box<Sleep>>>,
    closing: CancellationToken,
}

impl<S> Drop for BatchedStream<S> {
    fn drop(&mut self) {
        if !self.closing.is_cancelled() {
            self.activity.note_lost_connection();
        }
    }
}

impl<S> BatchedStream<S> {
    pub(super) fn new(stream: S, activity: Arc<Activity>, closing: CancellationToken) -> Self {
        let history = BurstHistory { last: Instant::now(), requests: 0, streak: 0 };
        Self { stream, activity, history, burst: 0, pause: None, closing }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BatchedStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let requests = this.activity.requests();
        if let Some(pause) = this.pause.as_mut().filter(|_| requests == this.history.requests) {
            ready!(pause.as_mut().poll(cx));
        }
        this.pause = None;
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut this.stream).poll_read(cx, buffer);
        this.burst += buffer.filled().len() - before;
        let size = if outcome.is_pending() { std::mem::take(&mut this.burst) } else { 0 };
        if size > 0 && this.activity.is_batching_enabled() {
            // The stream wakes this task when there is more, and only then is the pause waited for.
            this.pause =
                this.history.pauses_after(Instant::now(), size, requests).then(|| Box::pin(tokio::time::sleep(PAUSE)));
        }
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BatchedStream<S> {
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
            (1, SMALL_BURST_BYTES, 0, false),
            (1, 900, 1, false),
        ];
        for (gap, size, requests, pauses) in table {
            let start = Instant::now();
            let mut history = BurstHistory { last: start, requests: 0, streak: 0 };
            let first =
                (1..100).find(|n| history.pauses_after(start + Duration::from_millis(n * gap), size, n * requests));
            assert_eq!(first, pauses.then_some(u64::from(BURSTS_BEFORE_PAUSE)), "{gap} {size} {requests}");
        }
    }

    #[tokio::test]
    async fn a_pause_loses_nothing_and_ends_by_itself_or_with_a_request() {
        let ((mut server, client), activity) = (tokio::io::duplex(64), Arc::<Activity>::default());
        activity.enable_batching();
        let mut reader = BatchedStream::new(client, activity.clone(), CancellationToken::new());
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
