//! The guard when its watches stall, its certificate changes, it dies, or it is sent nonsense.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;
use serde_json::json;
use sexton_e2e::{Api, TcpProxy, bare_cluster, kubeconfig_of, wait_until};
use sexton_runtime::{Call, Client, Connection, RequestError, Tasks, Trust};

use crate::fixture::{Fixture, protected};
use crate::guard::{Guard, issue_certificate};

/// Gives two owners of one protected Secret.
async fn shared_secret(fixture: &Fixture<'_>, name: &str) -> [String; 2] {
    let names = ["a", "b"].map(|owner| format!("{name}-{owner}"));
    let (a, b) = (fixture.owned("ConfigMap", &names[0], &[]).await, fixture.owned("ConfigMap", &names[1], &[]).await);
    fixture.add("Secret", name, json!({"metadata": protected(&[&a, &b])})).await;
    fixture.until_dry_run_says(&format!("ns/{}", fixture.namespace), &format!("/{name}, which")).await;
    names
}

#[tokio::test]
async fn the_second_of_two_owners_is_refused_even_if_the_watches_are_cut() {
    let cluster = bare_cluster().await;
    let (fixture, proxy) = (Fixture::on(&cluster, "shop").await, TcpProxy::to(&cluster.config().cluster_url).await);
    let mut guard = Guard::start_with(&fixture, &proxy.in_front_of(kubeconfig_of(&cluster)), "--mode=enforce").await;
    let [a, b] = shared_secret(&fixture, "first").await;
    let [c, d] = shared_secret(&fixture, "second").await;
    assert!(fixture.kubectl(&format!("delete cm {a} {b} --dry-run=server")).is_ok(), "a dry run counts for nothing");
    assert!(fixture.kubectl(&format!("delete cm {a} {b}")).is_err());

    proxy.cut();
    guard.process.until_metric("sexton_kind_unsynced", |count| count > 0.0).await;
    let said = fixture.kubectl(&format!("delete cm {c} {d}")).unwrap_err();
    assert!(said.contains("was not checked in full") && said.contains("shop/second, which is protected"), "{said}");
    for (name, exists) in [(a, false), (b, true), (c, false), (d, true)] {
        assert_eq!(fixture.exists("ConfigMap", &name).await, exists, "{name}");
    }
    proxy.restore();
    guard.process.until_metric("sexton_kind_unsynced", |count| count == 0.0).await;
}

/// Creates and deletes objects for ever. Each request must succeed.
async fn churn(api: &Api, done: &AtomicUsize) {
    loop {
        api.delete(
            &api.add("default", "ConfigMap", &format!("load-{}", done.load(Ordering::Relaxed)), json!({})).await,
        )
        .await;
        done.fetch_add(1, Ordering::Relaxed);
    }
}

#[tokio::test]
async fn deletes_go_on_through_a_new_certificate_a_freeze_and_a_kill() {
    let (cluster, done) = (bare_cluster().await, AtomicUsize::new(0));
    let fixture = Fixture::on(&cluster, "shop").await;
    let guard = Guard::start(&fixture, "--mode=enforce").await;
    let goes_on = async || {
        let before = done.load(Ordering::Relaxed);
        wait_until("two more deletions", async || done.load(Ordering::Relaxed) >= before + 2).await;
    };
    let faults = async {
        guard.home.write("tls.key", "half written");
        goes_on().await;
        guard.register(&fixture, &issue_certificate(&guard.home)).await;
        // The API server may still have used the old authority, on a connection that was open.
        let (tasks, review) = (Tasks::new(), json!({"request": {"uid": "1", "operation": "CREATE"}}).to_string());
        client_of(&guard, &tasks)
            .await
            .send(Call::new("POST", "/validate").body("application/json", review))
            .await
            .unwrap();
        for signal in [Signal::STOP, Signal::CONT, Signal::KILL] {
            guard.process.signal(signal);
            goes_on().await;
        }
    };
    tokio::select! {
        () = faults => {}
        () = churn(&fixture.api, &done) => {}
    }
}

/// It trusts only the certificate that the guard's files have now.
async fn client_of(guard: &Guard, tasks: &Tasks) -> Client {
    let server =
        json!({"server": guard.url.trim_end_matches("/validate"), "certificate-authority": guard.home.path("tls.crt")});
    let context = json!({"name": "guard", "context": {"cluster": "guard", "user": "guard"}});
    let users = json!([{"name": "guard", "user": {}}]);
    let config = json!({"clusters": [{"name": "guard", "cluster": server}], "users": users, "contexts": [context], "current-context": "guard"});
    Client::new(Connection::from_kubeconfig(config.to_string().as_bytes(), Trust::Full).unwrap(), tasks).await.unwrap()
}

#[tokio::test]
async fn a_review_that_is_malformed_or_too_large_gets_an_error_and_harms_nothing() {
    let (cluster, tasks) = (bare_cluster().await, Tasks::new());
    let fixture = Fixture::on(&cluster, "shop").await;
    let mut guard = Guard::start(&fixture, "").await;
    let client = client_of(&guard, &tasks).await;
    let review = |request: serde_json::Value| json!({"request": request}).to_string();
    let table = [
        (String::new(), 400),
        ("{}".into(), 400),
        (format!("{{\"request\": {}", "[".repeat(100_000)), 400),
        (review(json!({"uid": "hunter2", "operation": 7})), 400),
        (review(json!({"uid": "1", "operation": "DELETE", "oldObject": {"metadata": "hunter2"}})), 400),
        (" ".repeat(9 << 20), 413),
        (review(json!({"uid": "1", "operation": "DELETE", "oldObject": null})), 200),
        (review(json!({"uid": "1", "operation": "CREATE"})), 200),
    ];
    for (position, (body, expected)) in table.into_iter().enumerate() {
        let code = match client.send(Call::new("POST", "/validate").body("application/json", body)).await {
            Ok(_) => 200,
            Err(RequestError::Refused(status)) if !status.message.contains("hunter2") => status.code,
            Err(error) => panic!("{position}: {error}"),
        };
        assert_eq!(code, expected, "{position}");
    }
    fixture.until_dry_run_says("sa/default", "this deletes 1 object").await;
    guard.process.stop().await;
}
