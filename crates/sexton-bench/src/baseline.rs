//! The baseline for test clusters: etcd and kube-apiserver, started as envtest starts them.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sexton_testenv::Cluster;
use sexton_testenv::envtest::Run;
use tempfile::TempDir;

use crate::process::Process;

/// As often as the library probes. envtest's 100 ms would count against the plain start.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
const START_TIMEOUT: Duration = Duration::from_secs(120);

const API_SERVER_FLAGS: &[&str] = &[
    "--allow-privileged=true",
    "--authorization-mode=RBAC",
    "--bind-address=127.0.0.1",
    "--cert-dir=certificates",
    "--disable-admission-plugins=ServiceAccount",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=account.pub",
    "--service-account-signing-key-file=account.key",
    "--service-cluster-ip-range=10.0.0.0/24",
    // Not envtest's: with these it needs no address but loopback, and never dials a cluster IP.
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--enable-aggregator-routing=true",
    "--token-auth-file=tokens.csv",
];

pub(crate) struct Programs {
    etcd: PathBuf,
    api_server: PathBuf,
    /// Has the wrappers report at their stop, as they do under a command.
    run: Option<Run>,
}

impl Programs {
    /// The programs that `cluster` runs. They are beside its kubectl, unless envtest's variables name others.
    pub(crate) fn of(cluster: &Cluster) -> Result<Self> {
        let kubectl = cluster.kubectl().read_link().context("cannot find the cluster's programs")?;
        let find = |variable, name| {
            let named = std::env::var_os(variable).filter(|path| !path.is_empty());
            std::path::absolute(named.map_or_else(|| kubectl.with_file_name(name), PathBuf::from))
        };
        let etcd = find("TEST_ASSET_ETCD", "etcd")?;
        Ok(Self { etcd, api_server: find("TEST_ASSET_KUBE_APISERVER", "kube-apiserver")?, run: None })
    }

    /// The wrappers that `sexton envtest` puts around the same programs.
    pub(crate) fn wrapped_by(sexton: &Path) -> Result<Self> {
        let output = Command::new(sexton).arg("envtest").output()?;
        ensure!(output.status.success(), "sexton envtest: {}", String::from_utf8_lossy(&output.stderr));
        let folder = PathBuf::from(String::from_utf8(output.stdout)?.trim_end());
        Ok(Self { etcd: folder.join("etcd"), api_server: folder.join("kube-apiserver"), run: Some(Run::new(false)?) })
    }

    /// envtest does this before each start.
    pub(crate) fn ask_for_help(&self) -> Result<()> {
        [&self.etcd, &self.api_server]
            .into_iter()
            .try_for_each(|program| Ok(Command::new(program).arg("--help").output().map(drop)?))
    }
}

/// A drop kills the servers, and then removes their folder.
pub(crate) struct Baseline {
    /// An administrator's.
    pub(crate) config: kube::Config,
    servers: [Server; 2],
    _folder: TempDir,
}

impl Baseline {
    /// Returns once `/readyz` succeeds.
    pub(crate) async fn start(programs: &Programs) -> Result<Self> {
        let (folder, [client, peer, secure]) = (tempfile::tempdir()?, free_addresses()?);
        let mut command = Command::new(&programs.etcd);
        command.args(["--data-dir=data", "--unsafe-no-fsync", &format!("--listen-peer-urls=http://{peer}")]);
        command.args(["listen", "advertise"].map(|verb| format!("--{verb}-client-urls=http://{client}")));
        let mut etcd = Server::spawn(command, folder.path(), "etcd")?;
        etcd.wait_until_ready(&format!("http://{client}"), "/health").await?;

        let key = rcgen::KeyPair::generate()?;
        fs::write(folder.path().join("account.pub"), key.public_key_pem())?;
        fs::write(folder.path().join("account.key"), key.serialize_pem())?;
        let token = format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
        fs::write(folder.path().join("tokens.csv"), format!("{token},admin,admin,system:masters"))?;
        let mut command = Command::new(&programs.api_server);
        command.args(API_SERVER_FLAGS).envs(programs.run.iter().map(Run::variable));
        command.args([format!("--etcd-servers=http://{client}"), format!("--secure-port={}", secure.port())]);
        let mut api_server = Server::spawn(command, folder.path(), "kube-apiserver")?;
        api_server.wait_until_ready(&format!("https://{secure}"), "/readyz").await?;
        let mut config = unverified(&format!("https://{secure}"))?;
        config.auth_info.token = Some(token.into());
        Ok(Self { config, servers: [api_server, etcd], _folder: folder })
    }

    /// The CPU time so far of the servers and of all that they have started, in milliseconds.
    pub(crate) fn cpu(&self) -> Result<f64> {
        self.servers.iter().map(|server| server.process.cpu_of_tree()).sum()
    }

    /// As envtest stops them.
    pub(crate) async fn stop(mut self) -> Result<()> {
        for Server { process, .. } in &mut self.servers {
            process.terminate()?;
            while !process.has_exited()? {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(())
    }
}

/// The server makes its own certificate, and holds nothing of value.
fn unverified(root: &str) -> Result<kube::Config> {
    let mut config = kube::Config::new(root.parse()?);
    config.accept_invalid_certs = true;
    config.root_cert = Some(Vec::new());
    config.default_retry = false;
    Ok(config)
}

/// All three are bound at once, so that they differ.
fn free_addresses() -> Result<[SocketAddr; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [first, second, third] = [bind()?, bind()?, bind()?];
    Ok([first.local_addr()?, second.local_addr()?, third.local_addr()?])
}

struct Server {
    process: Process,
    log: PathBuf,
}

impl Server {
    fn spawn(mut command: Command, folder: &Path, name: &str) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let file = File::create(&log)?;
        command.current_dir(folder).stdout(file.try_clone()?).stderr(file);
        Ok(Self { process: Process::spawn(&mut command)?, log })
    }

    async fn wait_until_ready(&mut self, root: &str, path: &str) -> Result<()> {
        let (client, started) = (kube::Client::try_from(unverified(root)?)?, Instant::now());
        while let Err(error) = client.request_text(http::Request::get(path).body(Vec::new())?).await {
            if self.process.has_exited()? || started.elapsed() > START_TIMEOUT {
                bail!("{root}{path} is not ready ({error}); the log:\n{}", fs::read_to_string(&self.log)?);
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
        Ok(())
    }
}
