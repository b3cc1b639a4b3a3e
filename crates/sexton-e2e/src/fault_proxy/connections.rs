//! A proxy's connections: TLS and HTTP/2 on both sides, and one to a server for each one from a client.

use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::requests::{BoxError, Injector};

/// Stands where a load balancer would, and like one closes a connection whose server died. It ends with the runtime.
pub struct FaultProxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    servers: Vec<SocketAddr>,
    injector: Arc<Injector>,
    accepted: AtomicUsize,
    disruptions: broadcast::Sender<Disruption>,
}

#[derive(Clone, Copy)]
enum Disruption {
    Cut,
    BlackHole,
}

impl FaultProxy {
    /// Serves with the certificate in a cluster's `folder`, and gives connections to its `servers` in turn.
    pub async fn start(folder: &Path, servers: &[kube::Config], injector: Arc<Injector>) -> Self {
        let certificate = CertificateDer::from_pem_file(folder.join("serving.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(folder.join("serving.key")).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let front = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let front = front.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key);
        let (mut front, mut back) = (front.unwrap(), servers[0].rustls_client_config().unwrap());
        (front.alpn_protocols, back.alpn_protocols) = (vec![b"h2".into()], vec![b"h2".into()]);
        let address = |server: &kube::Config| server.cluster_url.authority().unwrap().as_str().parse().unwrap();
        let shared = Arc::new(Shared {
            acceptor: Arc::new(front).into(),
            connector: Arc::new(back).into(),
            servers: servers.iter().map(address).collect(),
            injector,
            accepted: AtomicUsize::new(0),
            disruptions: broadcast::Sender::new(1),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(client));
            }
        });
        proxy
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        assert!(self.shared.disruptions.send(Disruption::Cut).is_ok(), "no connection is open");
    }

    /// Never again reads, writes or closes the connections that are open now.
    pub fn black_hole(&self) {
        assert!(self.shared.disruptions.send(Disruption::BlackHole).is_ok(), "no connection is open");
    }

    /// How many have arrived, whatever became of them.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(Ordering::Relaxed)
    }
}

impl Shared {
    async fn dial(&self) -> Result<(usize, TcpStream), BoxError> {
        let turn = self.accepted.fetch_add(1, Ordering::Relaxed);
        for server in (0..self.servers.len()).map(|offset| (turn + offset) % self.servers.len()) {
            if let Ok(stream) = TcpStream::connect(self.servers[server]).await {
                return Ok((server, stream));
            }
        }
        Err("every server is down".into())
    }

    async fn serve(self: Arc<Self>, client: TcpStream) -> Result<(), BoxError> {
        let mut disruptions = self.disruptions.subscribe();
        let (server, stream) = self.dial().await?;
        client.set_nodelay(true).and(stream.set_nodelay(true))?;
        let stream = self.connector.connect(self.servers[server].ip().into(), stream).await?;
        let (sender, back) = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        let service = service_fn(|request| self.injector.clone().answer(request, server, sender.clone()));
        let client = TokioIo::new(self.acceptor.accept(client).await?);
        let mut front =
            hyper::server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(client, service);
        tokio::select! {
            biased;
            disruption = disruptions.recv() => if let Ok(Disruption::BlackHole) = disruption { pending().await },
            _ = back => {}
            _ = &mut front => {}
        }
        Ok(())
    }
}
