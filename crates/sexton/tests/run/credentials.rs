//! Tokens and exec plugins.

mod plugins;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::json;
use sexton_e2e::{Home, PooledCluster, credential, exec_user, wait_until, with_user};

use crate::SEXTON;

/// One test for every source, because the server remembers a revoked token for ten seconds.
#[tokio::test]
async fn rotated_tokens_are_taken_up_and_never_logged() {
    let cluster = PooledCluster::acquire().await;
    let save = |home: &Home, source: usize, token: &str| {
        home.write("token", format!("{token}\n"));
        home.write("credential", credential(json!({"token": token})));
        let users = [json!({"token": token}), json!({"tokenFile": "token"}), exec_user("cat credential")];
        let config = with_user(cluster.admin_config(), users[source].clone());
        home.write("config", config.to_string());
        config
    };
    let homes = [Home::new(SEXTON), Home::new(SEXTON), Home::new(SEXTON)];
    let old = cluster.token("rotated").await;
    let mut paused = Vec::new();
    for (source, home) in homes.iter().enumerate() {
        let sexton = home.run(&save(home, source, &old), &["-v=9"]).watching().await;
        cluster.cascade().await;
        // So that each canary has one collector.
        sexton.signal(Signal::STOP);
        paused.push(sexton);
    }
    let new = cluster.token("rotated").await;
    wait_until("the old token is refused", async || !cluster.accepts(&old).await).await;
    for (source, mut sexton) in paused.into_iter().enumerate() {
        save(&homes[source], source, &new);
        sexton.signal(Signal::CONT);
        cluster.cascade().await;
        sexton.stop().await;
        let log = sexton.log();
        assert!(old.split('.').chain(new.split('.')).all(|part| !log.contains(part)));
    }
}

#[tokio::test]
async fn a_token_file_that_can_be_read_comes_before_the_token() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let token = cluster.token("both").await;
    home.write("token", &token);
    for user in [json!({"token": "stale", "tokenFile": "token"}), json!({"token": token, "tokenFile": "missing"})] {
        let _sexton = home.run(&with_user(cluster.admin_config(), user), &[]).watching().await;
        cluster.cascade().await;
    }
}

/// Each run may ask the user to log in.
#[tokio::test]
async fn an_exec_plugin_runs_once_for_a_token() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    home.write("credential", credential(json!({"token": cluster.token("once").await})));
    let config = with_user(cluster.admin_config(), exec_user("echo ran >> runs; cat credential"));
    let _sexton = home.run(&config, &[]).watching().await;
    cluster.cascade().await;
    assert_eq!(std::fs::read_to_string(home.path("runs")).unwrap(), "ran\n");
}

#[tokio::test]
async fn an_exec_plugin_may_give_a_client_certificate() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let admin = cluster.admin_config()["users"][0]["user"].take();
    let pem = |field: &str| String::from_utf8(BASE64_STANDARD.decode(admin[field].as_str().unwrap()).unwrap()).unwrap();
    let key = pem("client-key-data");
    let status = json!({"clientCertificateData": pem("client-certificate-data"), "clientKeyData": key});
    home.write("credential", credential(status));
    let config = with_user(cluster.admin_config(), exec_user("echo ran >> runs; cat credential"));
    let sexton = home.run(&config, &["-v=9"]).watching().await;
    cluster.cascade().await;
    assert_eq!(std::fs::read_to_string(home.path("runs")).unwrap(), "ran\n");
    assert!(!sexton.log().contains(key.lines().nth(1).unwrap()));
}

#[tokio::test]
async fn an_exec_plugin_runs_again_when_its_token_expires() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let token = cluster.token("expiring").await;
    let expiry = Timestamp::now() + SignedDuration::from_secs(13);
    home.write("credential", credential(json!({"token": token, "expirationTimestamp": expiry.to_string()})));
    let config = with_user(cluster.admin_config(), exec_user("echo ran >> runs; cat credential"));
    let mut sexton = home.run(&config, &[]).watching().await;
    home.write("credential", format!("status:\n  token: {token}\n"));
    wait_until("the plugin runs again", async || {
        cluster.cascade().await;
        std::fs::read_to_string(home.path("runs")).unwrap().lines().count() > 1
    })
    .await;
    cluster.cascade().await;
    assert_eq!(sexton.replies("401").await, 0.0);
    assert!(sexton.lines_with("credentials").is_empty());
}
