//! Reading a busy watch connection in batches, while its events lead to no requests.
//!
//! Most of an event's cost is that of waking up with cold CPU caches, and most events change nothing that matters.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::socket::Socket;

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

/// What a socket needs of the pool that uses it.
pub(super) struct PoolLink {
    pub(super) activity: Arc<Activity>,
    pub(super) closing: CancellationToken,
}

/// The pool finds this among a connection's extras, beneath TLS and any proxy, and fills it in.
pub(super) type PoolSlot = Arc<OnceLock<PoolLink>>;

pub(super) struct BatchedStream {
    socket: Socket,
    pool: PoolSlot,
    history: BurstHistory,
    burst: usize,
    pause: Option<BoxFuture<'static, ()>>,
    /// Parking would lose the waker of a write that waits for room.
    is_write_blocked: bool,
}

impl Drop for BatchedStream {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.get().filter(|pool| !pool.closing.is_cancelled()) {
            pool.activity.note_lost_connection();
        }
    }
}

impl BatchedStream {
    pub(super) fn new(stream: TcpStream) -> Self {
        let history = BurstHistory { last: Instant::now(), requests: 0, streak: 0 };
        let (socket, pool) = (Socket::Registered(stream), PoolSlot::default());
        Self { socket, pool, history, burst: 0, pause: None, is_write_blocked: false }
    }

    /// The pause that is due after the burst that has just ended. A request ends it, since its event is awaited.
    fn pause_after_burst(&mut self) -> Option<BoxFuture<'static, ()>> {
        let size = Some(std::mem::take(&mut self.burst)).filter(|size| *size > 0 && !self.is_write_blocked)?;
        let activity = self.pool.get().map(|pool| &pool.activity).filter(|each| each.is_batching_enabled())?.clone();
        let (now, requests) = (Instant::now(), activity.requests());
        let pause = async move { _ = timeout_at(now + PAUSE, activity.request_after(requests)).await };
        self.history.pauses_after(now, size, requests).then(|| pause.boxed())
    }

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.socket.stream().map(Pin::new)
    }
}

impl Connection for BatchedStream {
    fn connected(&self) -> Connected {
        Connected::new().extra(self.pool.clone())
    }
}

impl AsyncRead for BatchedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.poll_unpin(cx));
                self.pause = None;
            }
            let before = buffer.filled().len();
            let outcome = self.stream()?.poll_read(cx, buffer);
            self.burst += buffer.filled().len() - before;
            self.pause = if outcome.is_pending() { self.pause_after_burst() } else { None };
            if self.pause.is_none() {
                return outcome;
            }
            self.socket.park()?;
        }
    }
}

impl AsyncWrite for BatchedStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream()?.poll_write_vectored(cx, slices);
        self.is_write_blocked = outcome.is_pending();
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// TCP has nothing to flush, and the socket can stay parked.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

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
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut reader = BatchedStream::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
        let (mut server, activity) = (listener.accept().await.unwrap().0, Arc::<Activity>::default());
        server.set_nodelay(true).unwrap();
        activity.enable_batching();
        reader.pool.get_or_init(|| PoolLink { activity: activity.clone(), closing: CancellationToken::new() });
        for has_request in [false, true] {
            while reader.pause.is_none() {
                server.write_u8(1).await.unwrap();
                assert_eq!(reader.read_u8().await.unwrap(), 1);
                assert!(reader.read_u8().now_or_never().is_none());
            }
            server.write_u8(2).await.unwrap();
            assert!(reader.read_u8().now_or_never().is_none() && matches!(reader.socket, Socket::Parked(_)));
            if has_request {
                reader.write_u8(3).await.unwrap();
                assert_eq!(server.read_u8().await.unwrap(), 3);
                activity.note_request();
                assert!(reader.pause.take().unwrap().now_or_never().is_some());
            }
            assert_eq!(reader.read_u8().await.unwrap(), 2);
        }
    }
}
