//! kube-apiserver on a loopback port.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use crate::api::Api;
use crate::credentials::{CertificateAuthority, generate_key};
use crate::sandbox::Sandbox;
use crate::server::Server;
use crate::{Error, Result, etcd};

/// Below the range from which outgoing connections take their ports.
const PORTS: Range<u16> = 10_000..32_000;
/// Another process can take a port only between our test bind and the server's bind, so a few attempts are enough.
const PORT_ATTEMPTS: usize = 5;
/// If the user overrode one of these, the cluster could not reach its server.
const RESERVED_FLAGS: [&str; 1] = ["--secure-port"];

const RBAC_HOOK: &str = "/readyz/poststarthook/rbac/bootstrap-roles";
const DEFAULT_NAMESPACE: &str = "/api/v1/namespaces/default";

const FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--service-cluster-ip-range=10.0.0.0/16",
    "--endpoint-reconciler-type=none",
    // Dial a Service's endpoints, never its cluster IP, which may be some other host's address.
    "--enable-aggregator-routing=true",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--client-ca-file=ca.crt",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=service-account.pub",
    "--service-account-signing-key-file=service-account.key",
    // As in envtest, a pod may name a ServiceAccount that does not exist.
    "--disable-admission-plugins=ServiceAccount",
    "--allow-privileged=true",
];

/// One kube-apiserver of a [`Cluster`](crate::Cluster). It stops when it, or its cluster, is dropped.
#[must_use = "the server stops when it is dropped"]
pub struct ApiServer(pub(crate) Arc<Instance>);

impl ApiServer {
    /// A new administrator's client, for this server alone. It works for as long as the calling runtime lives.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        kube::Client::try_from(self.config()).expect("the same configuration made a client during the start")
    }

    /// The administrator's configuration, for this server alone.
    pub fn config(&self) -> kube::Config {
        self.0.config.clone()
    }

    /// Kills the server, as a crash would. The cluster does not count that as a failure.
    pub fn stop(&self) {
        self.0.server.stop();
    }

    /// Stops the server if it runs, starts it at the same address, and waits until it is ready.
    ///
    /// Fails if another process took the port while it was stopped.
    pub async fn restart(&self) -> Result<()> {
        self.0.restart().await
    }
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ApiServer").field("address", &self.0.address).finish_non_exhaustive()
    }
}

/// The state that an [`ApiServer`] shares with its cluster, which restarts every server after a restore.
pub(crate) struct Instance {
    pub(crate) server: Server,
    pub(crate) address: SocketAddr,
    config: kube::Config,
}

impl Instance {
    pub(crate) async fn restart(&self) -> Result<()> {
        self.server.respawn()?;
        self.ready().await
    }

    pub(crate) async fn ready(&self) -> Result<()> {
        // The RBAC hook finishes last. It is polled alone first, because the etcd checks of /readyz would slow it down.
        self.wait_for_paths(&[RBAC_HOOK, "/readyz", DEFAULT_NAMESPACE]).await
    }

    /// Waits until a GET of each path succeeds, in order.
    async fn wait_for_paths(&self, paths: &[&str]) -> Result<()> {
        // The probe trusts only this cluster's CA, so another cluster's server on this port cannot pass it.
        let api = Api::new(&self.config)?;
        for path in paths {
            let probe = || async {
                match api.get(path).await {
                    // A flag may have turned RBAC off, which removes the hook.
                    Err(error) if *path == RBAC_HOOK && error.is_not_found() => Ok(()),
                    outcome => outcome.map(drop),
                }
            };
            self.server.wait_until(probe).await?;
        }
        Ok(())
    }
}

/// Starts the API servers of one cluster, all with the same flags and credentials.
pub(crate) struct Launcher {
    pub(crate) authority: CertificateAuthority,
    program: PathBuf,
    extra_flags: Vec<String>,
}

impl Launcher {
    /// Writes the keys and certificates that the flags name.
    pub(crate) fn prepare(sandbox: &Sandbox, program: PathBuf, extra_flags: Vec<String>) -> Result<Self> {
        let authority = CertificateAuthority::generate()?;
        let (serving, token_key) = (authority.server("kube-apiserver")?, generate_key()?);
        sandbox.write("ca.crt", &authority.certificate())?;
        sandbox.write("serving.crt", &serving.certificate)?;
        sandbox.write("serving.key", &serving.key)?;
        sandbox.write("service-account.pub", &token_key.public_key_pem())?;
        sandbox.write("service-account.key", &token_key.serialize_pem())?;
        Ok(Self { authority, program, extra_flags })
    }

    /// Starts a server on a port from `choose_port`, and on another if that is taken by then.
    /// On return the server answers requests, but may not be ready.
    pub(crate) async fn start(
        &self,
        sandbox: &Sandbox,
        name: &str,
        mut choose_port: impl FnMut() -> u16,
    ) -> Result<ApiServer> {
        for _ in 1..PORT_ATTEMPTS {
            match self.start_on(sandbox, name, choose_port()).await {
                // The exit status is the same for every failure, so only the log tells this one apart.
                Err(Error::Exited { log, .. }) if log.contains("address already in use") => {}
                outcome => return outcome,
            }
        }
        self.start_on(sandbox, name, choose_port()).await
    }

    async fn start_on(&self, sandbox: &Sandbox, name: &str, port: u16) -> Result<ApiServer> {
        let mut command = sandbox.command(&self.program);
        command.args(FLAGS).arg(format!("--etcd-servers={}", etcd::CLIENT_URL)).arg(format!("--secure-port={port}"));
        command.args(&self.extra_flags);
        tune(&mut command);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let config = self.authority.superuser("admin", address)?.config().await?;
        let instance = Instance { server: Server::spawn(sandbox, name, command)?, address, config };
        instance.wait_for_paths(&[DEFAULT_NAMESPACE]).await?;
        Ok(ApiServer(Arc::new(instance)))
    }
}

pub(crate) fn tune(command: &mut Command) {
    // It signs its own objects with this name, which is how they are told from a test's.
    command.arg0("kube-apiserver");
    if std::env::var_os("GOGC").is_none() {
        // The server starts 20% sooner, and uses 85 MiB more.
        command.env("GOGC", "400");
    }
}

pub(crate) fn check_flags(flags: &[String]) -> Result<()> {
    let is_given = |name: &&str| flags.iter().any(|flag| flag.split('=').next() == Some(name));
    RESERVED_FLAGS.into_iter().find(is_given).map_or(Ok(()), |flag| Err(Error::ReservedFlag { flag }))
}

/// A port that was free a moment ago. If none is, the server's own failure to bind says why.
pub(crate) fn free_port() -> u16 {
    // Not the thread's generator: tests that seed it would all choose the same ports.
    let mut random = fastrand::Rng::with_seed(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
    let mut candidates = PORTS.map(|_| random.u16(PORTS));
    candidates.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).unwrap_or(PORTS.start)
}

// `cargo quick` leaves out modules of this name.
#[cfg(test)]
mod tests_with_servers {
    use super::*;
    use crate::binaries::Binaries;

    #[tokio::test]
    async fn a_lost_race_for_a_port_is_run_again() {
        let binaries = Binaries::locate(&Default::default()).await.unwrap();
        let sandbox = Sandbox::create().unwrap();
        let _etcd = etcd::start(&sandbox, &binaries.etcd, false).await.unwrap();
        let other_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let taken = other_listener.local_addr().unwrap();

        let mut first_choice = Some(taken.port());
        let launcher = Launcher::prepare(&sandbox, binaries.api_server, Vec::new()).unwrap();
        let started =
            launcher.start(&sandbox, "kube-apiserver", || first_choice.take().unwrap_or_else(free_port)).await.unwrap();

        assert_eq!(first_choice, None);
        assert_ne!(started.0.address, taken);
    }
}
