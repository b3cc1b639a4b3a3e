//! Starts and stops the programs in `KUBEBUILDER_ASSETS` step for step as controller-runtime 0.22's envtest does.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Api, LONG_TIMEOUT, closed_port, wait_within};

/// envtest's default.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// A drop kills what was not stopped.
pub struct Environment {
    /// In the order in which they stop.
    pub servers: [ServerProcess; 2],
    /// An administrator's.
    pub config: kube::Config,
}

pub struct ServerProcess {
    pub child: Child,
    _folder: TempDir,
}

impl Environment {
    /// `flags` are for kube-apiserver.
    pub async fn start(flags: &[&str]) -> Self {
        let reserved = [(); 3].map(|()| closed_port());
        // The servers can then bind these ports, and no outgoing connection takes them meanwhile.
        reserved.iter().for_each(|(_, socket)| socket.set_reuseaddr(true).unwrap());
        let [client, peer, secure] = reserved.each_ref().map(|(address, _)| address.to_string());
        let data = temporary_folder();
        let mut etcd_flags = vec![
            format!("--advertise-client-urls=http://{client}"),
            format!("--data-dir={}", data.path().display()),
            format!("--listen-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
        ];
        etcd_flags.extend(has_flag("etcd", "--unsafe-no-fsync").then(|| "--unsafe-no-fsync=true".into()));
        let mut etcd = ServerProcess::start("etcd", &etcd_flags, data);
        etcd.wait_until_healthy(kube::Config::new(format!("http://{client}").parse().unwrap()), "/health").await;

        let certificates = temporary_folder();
        let (config, folder) = (credentials(certificates.path(), &secure).await, certificates.path().display());
        let mut all = vec![
            "--allow-privileged=true".into(),
            "--authorization-mode=RBAC".into(),
            "--bind-address=127.0.0.1".into(),
            format!("--cert-dir={folder}"),
            format!("--client-ca-file={folder}/client-cert-auth-ca.crt"),
            "--disable-admission-plugins=ServiceAccount".into(),
            format!("--etcd-servers=http://{client}"),
            format!("--secure-port={}", config.cluster_url.port().unwrap()),
            format!("--service-account-issuer=https://{secure}/"),
            format!("--service-account-key-file={folder}/sa-signer.crt"),
            format!("--service-account-signing-key-file={folder}/sa-signer.key"),
            "--service-cluster-ip-range=10.0.0.0/24".into(),
            // Not envtest's: with these it needs no address but loopback.
            "--advertise-address=127.0.0.1".into(),
            "--endpoint-reconciler-type=none".into(),
        ];
        all.extend(flags.iter().map(|flag| flag.to_string()));
        assert!(has_flag("kube-apiserver", "--secure-port") && !has_flag("kube-apiserver", "--insecure-port"));
        let mut api_server = ServerProcess::start("kube-apiserver", &all, certificates);
        api_server.wait_until_healthy(config.clone(), "/healthz").await;
        api_server.wait_until_healthy(config.clone(), "/api/v1/namespaces/default").await;
        Self { servers: [api_server, etcd], config }
    }

    pub fn api(&self) -> Api {
        kube::Client::try_from(self.config.clone()).unwrap().into()
    }

    pub async fn stop(mut self) {
        for server in &mut self.servers {
            kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
            wait_within(STOP_TIMEOUT, "a server stops", async || server.child.try_wait().unwrap()).await;
        }
    }
}

impl ServerProcess {
    fn start(name: &str, flags: &[String], folder: TempDir) -> Self {
        let mut command = program(name);
        command.args(flags).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { child: command.spawn().unwrap(), _folder: folder }
    }

    async fn wait_until_healthy(&mut self, mut config: kube::Config, path: &str) {
        config.default_retry = false;
        config.root_cert.get_or_insert_default();
        let client = kube::Client::try_from(config).unwrap();
        wait_within(LONG_TIMEOUT, path, async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server has ended");
            client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.is_ok()
        })
        .await;
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn program(name: &str) -> Command {
    Command::new(PathBuf::from(std::env::var_os("KUBEBUILDER_ASSETS").unwrap()).join(name))
}

fn has_flag(name: &str, flag: &str) -> bool {
    let help = program(name).arg("--help").output().unwrap();
    assert!(help.status.success(), "{help:?}");
    String::from_utf8([help.stdout, help.stderr].concat()).unwrap().lines().any(|line| line.trim().starts_with(flag))
}

fn temporary_folder() -> TempDir {
    TempDir::with_prefix("k8s_test_framework_").unwrap()
}

/// Neither authority's key reaches the disk, and nor does the certificate of the one that signs the server's.
async fn credentials(folder: &Path, address: &str) -> kube::Config {
    let issue = |name: &str, group: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (mut params, key) = (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        [authority.pem(), params.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem()]
    };
    let ([server_authority, serving, serving_key], [client_authority, admin, admin_key]) =
        (issue("localhost", "envtest"), issue("admin", "system:masters"));
    let signer = KeyPair::generate().unwrap();
    let files = [
        ("apiserver.crt", serving),
        ("apiserver.key", serving_key),
        ("client-cert-auth-ca.crt", client_authority),
        ("sa-signer.crt", signer.public_key_pem()),
        ("sa-signer.key", signer.serialize_pem()),
    ];
    files.iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
    let encode = |text| Value::from(base64::Engine::encode(&base64::engine::general_purpose::STANDARD, text));
    let cluster =
        json!({ "server": format!("https://{address}"), "certificate-authority-data": encode(server_authority) });
    let user = json!({ "client-certificate-data": encode(admin), "client-key-data": encode(admin_key) });
    let kubeconfig = json!({
        "current-context": "envtest",
        "contexts": [{ "name": "envtest", "context": { "cluster": "envtest", "user": "envtest" } }],
        "clusters": [{ "name": "envtest", "cluster": cluster }],
        "users": [{ "name": "envtest", "user": user }],
    });
    let kubeconfig = serde_json::from_value(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    config
}
