//! Requests from a `drop`.

/// Runs a future on a thread of its own, since this one may belong to a runtime, which cannot be blocked on.
pub(crate) fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> Option<T> {
    let run = || Some(tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?.block_on(future));
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, run).ok()?.join().ok()?)
}
