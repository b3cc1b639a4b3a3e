//! A proxy that counts, holds and cuts TCP connections, and a port that refuses them.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

/// An address that refuses connections for as long as the socket is held.
pub fn closed_port() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

/// Leads to one server, whatever is asked for. It ends with the test's runtime.
pub struct TcpProxy {
    pub address: SocketAddr,
    heads: Arc<Mutex<String>>,
    connections: Arc<AtomicUsize>,
    /// The listener holds a clone, and so does each open connection.
    open: Arc<()>,
    gate: watch::Sender<Gate>,
}

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    /// Later connections than this many are kept waiting.
    Admits(usize),
    Cut,
}

impl TcpProxy {
    /// An HTTP proxy, for clients that send CONNECT.
    pub async fn to(server: &http::Uri) -> Self {
        Self::start(server, true).await
    }

    /// A plain forwarder, for clients that take it for the server.
    pub async fn forwarding_to(server: &http::Uri) -> Self {
        Self::start(server, false).await
    }

    async fn start(server: &http::Uri, expects_connect: bool) -> Self {
        let server: SocketAddr = server.authority().unwrap().as_str().parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, gate) = (listener.local_addr().unwrap(), watch::Sender::new(Gate::Admits(usize::MAX)));
        let proxy = Self {
            address,
            heads: Arc::default(),
            connections: Arc::default(),
            open: Arc::default(),
            gate: gate.clone(),
        };
        let (heads, connections, open) = (proxy.heads.clone(), proxy.connections.clone(), proxy.open.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (heads, earlier) = (heads.clone(), connections.fetch_add(1, Ordering::Relaxed));
                let (mut cutting, mut admitting) = (gate.subscribe(), gate.subscribe());
                let open = open.clone();
                let serve = async move {
                    let _open = open;
                    _ = admitting.wait_for(|gate| matches!(gate, Gate::Admits(most) if earlier < *most)).await;
                    if expects_connect { tunnel(client, server, heads).await } else { forward(client, server).await }
                };
                tokio::spawn(async move {
                    tokio::select! {
                        _ = cutting.wait_for(|gate| *gate == Gate::Cut) => {}
                        _ = serve => {}
                    }
                });
            }
        });
        proxy
    }

    /// `kubeconfig`, changed to go through this proxy.
    pub fn in_front_of(&self, mut kubeconfig: Value) -> Value {
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] = format!("http://{}", self.address).into();
        kubeconfig
    }

    /// Closes every connection, and each new one as it arrives.
    pub fn cut(&self) {
        self.gate.send_replace(Gate::Cut);
    }

    /// Keeps every connection after the first `count` waiting.
    pub fn admit_only(&self, count: usize) {
        self.gate.send_replace(Gate::Admits(count));
    }

    pub fn restore(&self) {
        self.admit_only(usize::MAX);
    }

    /// How many have arrived, whatever became of them.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn open_connections(&self) -> usize {
        Arc::strong_count(&self.open) - 2
    }

    /// The request lines and headers received so far.
    pub fn heads(&self) -> String {
        self.heads.lock().unwrap().clone()
    }
}

async fn forward(mut client: TcpStream, server: SocketAddr) -> std::io::Result<()> {
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}

async fn tunnel(client: TcpStream, server: SocketAddr, heads: Arc<Mutex<String>>) -> std::io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    heads.lock().unwrap().push_str(&head);
    let mut server = TcpStream::connect(server).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
