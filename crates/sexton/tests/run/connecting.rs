//! The ways to the server.

mod certificates;
mod comparison;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

pub(crate) use self::comparison::agree;
use crate::SEXTON;
use sexton_e2e::{Home, PooledCluster, Process, TcpProxy, closed_port, wait_until, with_user};

#[tokio::test]
async fn proxy_url_is_used_with_its_login_whatever_no_proxy_says() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let server = cluster.config().cluster_url;
    let proxy = TcpProxy::to(&server).await;
    let mut config = cluster.admin_config();
    config["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://me:hunter%402@{}", proxy.address));
    home.write(".kube/config", config.to_string());
    let sexton = Process::spawn(home.sexton(&["-v=9"]).env("NO_PROXY", "127.0.0.1")).watching().await;
    cluster.cascade().await;
    let (heads, login) = (proxy.heads(), BASE64_STANDARD.encode("me:hunter@2"));
    assert!(heads.starts_with(&format!("CONNECT {} ", server.authority().unwrap())), "{heads}");
    assert!(heads.contains(&login), "{heads}");
    assert!(!sexton.log().contains("hunter") && !sexton.log().contains(&login));
}

#[tokio::test]
async fn https_proxy_is_used_but_not_for_loopback() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let proxy = TcpProxy::to(&cluster.config().cluster_url).await;
    let mut config = cluster.admin_config();
    home.write(".kube/config", config.to_string());
    let direct = Process::spawn(home.sexton(&[]).env("HTTPS_PROXY", format!("http://{}", proxy.address)));
    drop(direct.watching().await);
    assert_eq!(proxy.heads(), "");

    // Not exempt from the proxy, yet it could only resolve to this machine.
    config["clusters"][0]["cluster"]["server"] = json!(format!("https://api.localhost:{}", proxy.address.port()));
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    home.write(".kube/config", config.to_string());
    for value in [format!("http://{}", proxy.address), proxy.address.to_string()] {
        let _sexton = Process::spawn(home.sexton(&[]).env("HTTPS_PROXY", value)).watching().await;
        cluster.cascade().await;
    }
    assert!(proxy.heads().starts_with("CONNECT api.localhost:"));
}

#[tokio::test]
async fn the_certificate_is_checked_against_tls_server_name() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut config = cluster.admin_config();
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("other.invalid");
    let line = home.run(&config, &[]).logged("other.invalid").await;
    assert!(line.contains("certificate"), "{line}");

    config["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    let _sexton = home.run(&config, &[]).watching().await;
    cluster.cascade().await;
}

#[tokio::test]
async fn a_server_may_speak_only_http_1() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut kubectl = home.command(cluster.kubectl());
    kubectl.arg("--kubeconfig").arg(cluster.kubeconfig()).args(["proxy", "--address=127.0.0.1", "--port=0"]);
    let mut kubectl = Process::spawn(&mut kubectl);
    let line = kubectl.logged("Starting to serve on").await;
    let mut config = with_user(cluster.admin_config(), json!({}));
    config["clusters"][0]["cluster"] = json!({"server": format!("http://{}", line.split_whitespace().last().unwrap())});
    let mut sexton = home.run(&config, &[]).watching().await;
    cluster.cascade().await;
    sexton.stop().await;
}

#[tokio::test]
async fn a_token_is_not_sent_in_the_clear() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let (nowhere, _held) = closed_port();
    let listener = TcpProxy::to(&format!("http://{nowhere}").parse().unwrap()).await;
    let mut config = with_user(cluster.admin_config(), json!({"token": "hunter2"}));
    config["clusters"][0]["cluster"] = json!({"server": format!("http://{}", listener.address)});
    let _sexton = home.run(&config, &[]);
    wait_until("a request arrives", async || listener.heads().contains("GET /api")).await;
    assert!(!listener.heads().contains("hunter2"));
}

#[tokio::test]
async fn the_environment_may_hold_what_kubectl_puts_up_with() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut config = cluster.admin_config();
    let table: [&[_]; 5] = [
        &[("HTTPS_PROXY", "not a proxy")],
        &[("https_proxy", "http://127.0.0.1:1"), ("no_proxy", "localhost,,<local>,10.*, a b,")],
        &[("HTTPS_PROXY", ""), ("NO_PROXY", " "), ("SSL_CERT_FILE", "missing")],
        &[("KUBE_RS_DEBUG_OVERRIDE_URL", "https://127.0.0.1:1"), ("KUBE_RS_DEBUG_IMPERSONATE_USER", "nobody")],
        &[("KUBECONFIG", ":missing:/dev/null:config::config:")],
    ];
    for environment in table {
        agree(&cluster, &home, &config.to_string(), environment, None).await;
    }

    let proxy = TcpProxy::to(&cluster.config().cluster_url).await;
    config["clusters"][0]["cluster"]["server"] = json!(format!("https://api.localhost:{}", proxy.address.port()));
    config["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    let address = proxy.address.to_string();
    let environment = [("HTTPS_PROXY", ""), ("https_proxy", &address), ("NO_PROXY", "api.localhost:1,,a b,")];
    agree(&cluster, &home, &config.to_string(), &environment, None).await;
}

#[tokio::test]
async fn a_server_url_may_hold_a_login_which_is_never_shown() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let address = cluster.config().cluster_url.authority().unwrap().clone();
    let mut config = cluster.admin_config();
    let table = [
        (format!("https://me:hunter2@{address}"), None),
        ("https://localhost:x/hunter2@localhost".into(), Some("port")),
    ];
    for (server, refusal) in table {
        config["clusters"][0]["cluster"]["server"] = json!(server);
        assert!(!agree(&cluster, &home, &config.to_string(), &[], refusal).await.contains("hunter2"));
    }
}
