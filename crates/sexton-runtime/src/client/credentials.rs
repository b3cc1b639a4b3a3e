//! Keeping a client's transport up to date as its credentials expire, are rejected or are replaced.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::transport::Transport;
use super::transport::fingerprint::Fingerprint;
use crate::connection::Connection;
use crate::connection::error::ConnectError;
use crate::sync::lock;
use crate::tasks::Spawner;

/// The least time between two loads of the credentials.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// A client stays with its server, because all that is cached belongs to that one.
pub(super) const OTHER_SERVER: &str = "the kubeconfig now names another server; restart to use it";

pub(super) struct Credentials {
    spawner: Spawner,
    transport: Mutex<Arc<Transport>>,
    /// Held while a new transport is built.
    source: tokio::sync::Mutex<Source>,
}

struct Source {
    connection: Connection,
    loaded_at: Instant,
}

/// What [`Credentials::update`] did.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    Unchanged,
    Replaced {
        ca_changed: bool,
    },
    /// Nothing, because the new connection leads to another server.
    OtherServer,
}

impl Credentials {
    pub(super) async fn load(mut connection: Connection, spawner: Spawner) -> Result<Arc<Self>, ConnectError> {
        let transport = Transport::new(connection.load().await?).await?.into();
        Ok(Arc::new(Self { spawner, transport, source: Source { connection, loaded_at: Instant::now() }.into() }))
    }

    pub(super) fn current(&self) -> Arc<Transport> {
        lock(&self.transport).clone()
    }

    pub(super) async fn connection(&self) -> Connection {
        self.source.lock().await.connection.clone()
    }

    pub(super) async fn update(&self, mut connection: Connection) -> Result<Update, ConnectError> {
        let config = connection.load().await?;
        let mut source = self.source.lock().await;
        let (old, new) = (self.current().fingerprint, Fingerprint::of(&config));
        if new.route != old.route {
            return Ok(Update::OtherServer);
        }
        if new != old {
            let transport = Transport::new(config).await?;
            *lock(&self.transport) = transport;
        }
        source.connection = connection;
        Ok(if new == old { Update::Unchanged } else { Update::Replaced { ca_changed: new.ca != old.ca } })
    }

    /// The current transport, after running the exec plugin again if its credentials are about to expire.
    pub(super) async fn unexpired(self: &Arc<Self>) -> Arc<Transport> {
        let transport = self.current();
        let Some(config) = transport.due_for_renewal().cloned() else { return transport };
        // In a task of its own, so that a request which gives up does not cut a login short.
        let (credentials, (done, renewed)) = (self.clone(), tokio::sync::oneshot::channel());
        self.spawner.spawn("renew credentials", async move {
            credentials.reload(transport, Some(config)).await;
            _ = done.send(());
        });
        _ = renewed.await;
        // Another task may be the one that renews them.
        drop(self.source.lock().await);
        self.current()
    }

    pub(super) fn reload_in_background(self: &Arc<Self>, rejected: Arc<Transport>) {
        self.spawner.spawn("reload credentials", self.clone().reload(rejected, None));
    }

    /// Replaces `stale` with a transport made from `config`, or else from the kubeconfig as it is now.
    async fn reload(self: Arc<Self>, stale: Arc<Transport>, config: Option<kube::Config>) {
        let Ok(mut source) = self.source.try_lock() else { return };
        let Source { connection, loaded_at } = &mut *source;
        if loaded_at.elapsed() < RELOAD_INTERVAL || !Arc::ptr_eq(&stale, &self.current()) {
            return;
        }
        let reloaded =
            async { Transport::new(if let Some(config) = config { config } else { connection.load().await? }).await };
        match reloaded.await {
            Ok(new) if new.fingerprint.route == stale.fingerprint.route => *lock(&self.transport) = new,
            Ok(_) => tracing::warn!("{OTHER_SERVER}"),
            Err(error) => tracing::warn!(%error, "cannot read the credentials again"),
        }
        *loaded_at = Instant::now();
    }
}
