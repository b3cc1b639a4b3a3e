//! A TCP proxy in front of the API server, which counts the bytes that a subject is sent.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use serde_json::Value;
use sexton_runtime::Tasks;
use sexton_testenv::Cluster;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Closes its connections on drop.
pub(crate) struct CountingProxy {
    kubeconfig: NamedTempFile,
    returned: Arc<AtomicU64>,
    _tasks: Tasks,
}

impl CountingProxy {
    pub(crate) async fn start(cluster: &Cluster) -> Result<Self> {
        let server =
            cluster.config().cluster_url.authority().context("the cluster has no address")?.as_str().parse()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig())?)?;
        config["clusters"][0]["cluster"]["server"] = format!("https://{}", listener.local_addr()?).into();
        let (kubeconfig, returned, tasks) = (NamedTempFile::new()?, Arc::<AtomicU64>::default(), Tasks::new());
        std::fs::write(&kubeconfig, config.to_string())?;
        let counter = returned.clone();
        tasks.spawn("proxy", async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, server, counter.clone()));
            }
        });
        Ok(Self { kubeconfig, returned, _tasks: tasks })
    }

    /// The flag that makes a subject connect through it.
    pub(crate) fn flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.path().display())
    }

    /// The bytes on the wire, after compression and including TLS.
    pub(crate) fn bytes_returned(&self) -> u64 {
        self.returned.load(Ordering::Relaxed)
    }
}

async fn forward(mut client: TcpStream, server: SocketAddr, returned: Arc<AtomicU64>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let back = async {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = replies.read(&mut buffer).await? {
            returned.fetch_add(count as u64, Ordering::Relaxed);
            to_client.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = tokio::io::copy(&mut requests, &mut to_server) => ended.map(drop),
        ended = back => ended,
    }
}
