//! Task groups, which give every task an owner that stops and joins it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::sync::lock;

/// What went wrong with a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// It panicked.
    #[error("the task \"{task}\" panicked: {message}")]
    Panicked {
        /// The task's name.
        task: String,
        /// The panic's message.
        message: String,
    },
    /// These tasks were still running at the deadline, which means that they block their thread.
    #[error("these tasks did not stop in time: {}", .0.join(", "))]
    Overran(Vec<String>),
}

/// A group of tasks that stop together.
///
/// Stopping drops each task at its next `await`, so nothing that it waits for, such as an open watch, can hold it up.
/// Dropping the group stops them too, but does not wait. For an order of shutdown, use one group per step.
#[must_use = "dropping the group stops its tasks"]
pub struct Tasks {
    spawner: Spawner,
}

/// Adds tasks to a group without keeping it alive.
#[derive(Clone)]
pub(crate) struct Spawner(Arc<Group>);

struct Group {
    runtime: tokio::runtime::Handle,
    span: tracing::Span,
    tracker: TaskTracker,
    stopping: CancellationToken,
    running: Mutex<RunningTasks>,
    panic: watch::Sender<Option<TaskError>>,
}

#[derive(Default)]
struct RunningTasks {
    last_id: u64,
    names: BTreeMap<u64, Cow<'static, str>>,
}

/// Keeps a task's name registered for as long as its future exists.
struct Registration(Arc<Group>, u64);

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.0.running).names.remove(&self.1);
    }
}

impl Spawner {
    pub(crate) fn spawn(&self, name: impl Into<Cow<'static, str>>, task: impl Future<Output = ()> + Send + 'static) {
        let registration = {
            let mut running = lock(&self.0.running);
            running.last_id += 1;
            let id = running.last_id;
            running.names.insert(id, name.into());
            Registration(self.0.clone(), id)
        };
        // Boxed, because an async block would hold the future twice: as it was captured, and as it is polled.
        let task = Box::pin(task).instrument(self.0.span.clone());
        let supervised = async move {
            let Registration(group, id) = &registration;
            if let Some(Err(payload)) = group.stopping.run_until_cancelled(AssertUnwindSafe(task).catch_unwind()).await
            {
                let text =
                    payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
                let task = lock(&group.running).names.get(id).map(ToString::to_string).unwrap_or_default();
                let error = TaskError::Panicked { task, message: text.unwrap_or("no message").to_owned() };
                group.panic.send_modify(|first| _ = first.get_or_insert(error));
            }
        };
        self.0.tracker.spawn_on(supervised, &self.0.runtime);
    }
}

impl Tasks {
    /// An empty group on the current tokio runtime. Its tasks log within the current `tracing` span.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[expect(clippy::new_without_default, reason = "a default that needs a runtime would surprise")]
    pub fn new() -> Self {
        let (tracker, stopping, running, panic) = Default::default();
        let group = Group {
            runtime: tokio::runtime::Handle::current(),
            span: tracing::Span::current(),
            tracker,
            stopping,
            running,
            panic,
        };
        Self { spawner: Spawner(Arc::new(group)) }
    }

    /// Runs `task` until it ends or the group stops. Errors use `name` for it.
    pub fn spawn(&self, name: impl Into<Cow<'static, str>>, task: impl Future<Output = ()> + Send + 'static) {
        self.spawner.spawn(name, task);
    }

    pub(crate) fn spawner(&self) -> Spawner {
        self.spawner.clone()
    }

    /// The names of the tasks that have not ended.
    pub fn running(&self) -> Vec<String> {
        lock(&self.spawner.0.running).names.values().map(ToString::to_string).collect()
    }

    /// Resolves once a task has panicked. Cancel safe.
    pub async fn failure(&self) -> TaskError {
        let mut panics = self.spawner.0.panic.subscribe();
        loop {
            if let Some(error) = panics.borrow_and_update().clone() {
                return error;
            }
            // The group holds the sender, so this only ends with a change.
            _ = panics.changed().await;
        }
    }

    /// Stops every task and waits until each has ended. Fails if one has panicked, or has not ended by `deadline`.
    pub async fn stop(&self, deadline: Instant) -> Result<(), TaskError> {
        let group = &self.spawner.0;
        group.stopping.cancel();
        group.tracker.close();
        if tokio::time::timeout_at(deadline, group.tracker.wait()).await.is_err() {
            return Err(TaskError::Overran(self.running()));
        }
        group.panic.borrow().clone().map_or(Ok(()), Err)
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.spawner.0.stopping.cancel();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn soon() -> Instant {
        Instant::now() + Duration::from_secs(30)
    }

    #[tokio::test]
    async fn stopping_joins_tasks_that_would_wait_for_ever() {
        let (tasks, held) = (Tasks::new(), Arc::new(()));
        let holder = held.clone();
        tasks.spawn("watch", async move {
            let _holder = holder;
            std::future::pending().await
        });
        assert_eq!(tasks.running(), ["watch"]);
        assert_eq!(tasks.stop(soon()).await, Ok(()));
        assert_eq!((tasks.running().len(), Arc::strong_count(&held)), (0, 1));
    }

    #[tokio::test]
    async fn a_panic_is_reported_with_its_task() {
        let tasks = Tasks::new();
        tasks.spawn("collector", async { panic!("out of {}", "spades") });
        let expected = TaskError::Panicked { task: "collector".into(), message: "out of spades".into() };
        assert_eq!(tasks.failure().await, expected);
        assert_eq!(tasks.stop(soon()).await, Err(expected));
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_task_that_blocks_is_named() {
        let tasks = Tasks::new();
        let ((release, released), (start, started)) = (std::sync::mpsc::channel::<()>(), std::sync::mpsc::channel());
        tasks.spawn("blocking", async move { _ = (start.send(()), released.recv()) });
        started.recv().unwrap();
        assert_eq!(
            tasks.stop(Instant::now() - Duration::from_secs(1)).await,
            Err(TaskError::Overran(vec!["blocking".into()]))
        );
        drop(release);
    }
}
