//! Mistakes that end the process at once, with their cause.

use std::net::{SocketAddr, TcpListener};

use serde_json::{Value, json};
use sexton_e2e::{Home, Process, closed_port, exec_user};

use crate::SEXTON;

const SECRET: &str = "hunter2";

async fn assert_refused(mut sexton: Process, causes: &[&str]) {
    assert!(matches!(sexton.exit_code().await, Some(1 | 2)));
    let error = sexton.logged("error: ").await;
    assert!(causes.iter().all(|cause| error.contains(cause)), "expected {causes:?}");
    assert!(!sexton.log().contains(SECRET));
}

fn kubeconfig(nowhere: SocketAddr, user: Value) -> Value {
    json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("https://{nowhere}"), "insecure-skip-tls-verify": true}}],
        "users": [{"name": "a", "user": user}],
    })
}

#[tokio::test]
async fn bad_flags() {
    let cases = [
        ("--no-such-flag", "--no-such-flag"),
        ("--controllers=nonsense", "nonsense"),
        ("--controllers=*,deployment", "deployment stays with kube-controller-manager"),
        ("--http-address=nowhere", "--http-address"),
        ("--leader-elect-resource-lock=endpoints", "--leader-elect-resource-lock"),
        ("--concurrent-gc-syncs=0", "above zero"),
        ("--orphan-wait=5", "a duration such as"),
        ("--dry-run=maybe", "true or false"),
        ("--logging-format=xml", "--logging-format"),
        ("-v=loud", "loud"),
        ("--kube-api-qps=fast", "--kube-api-qps"),
        ("--kubeconfig=missing", "missing: No such file"),
        ("--context=prod", "\"prod\""),
        ("-v=9", "no cluster to connect to"),
    ];
    let home = Home::new(SEXTON);
    for (flag, cause) in cases {
        assert_refused(Process::spawn(&mut home.sexton(&[flag])), &[cause]).await;
    }
    assert_refused(Process::spawn(home.sexton(&[]).env("KUBECONFIG", "a:b")), &["KUBECONFIG", "a:b"]).await;
}

#[tokio::test]
async fn malformed_kubeconfigs() {
    let cases = [
        ("users:\n- name: a\n  user:\n    token: \"hunter2\n", "at line"),
        ("users:\n- name: a\n  user: hunter2\n", "at line 3"),
        ("hunter2", "not a valid kubeconfig"),
        ("", "no current context"),
        ("current-context: gone", "no context \"gone\""),
    ];
    let home = Home::new(SEXTON);
    for (text, cause) in cases {
        home.write("broken", text);
        assert_refused(Process::spawn(&mut home.sexton(&["--kubeconfig=broken", "-v=9"])), &["broken", cause]).await;
    }
}

#[tokio::test]
async fn unusable_credentials() {
    let mut missing = exec_user(SECRET);
    missing["exec"]["command"] = json!("no-such-plugin");
    missing["exec"]["installHint"] = json!("ask the platform team");
    let cases: [(Value, &[&str]); 6] = [
        (exec_user("echo hunter2; exit 3"), &["exec plugin", "exit status: 3"]),
        (exec_user("echo hunter2"), &["exec plugin", "ExecCredential"]),
        (missing, &["no-such-plugin", "No such file", "ask the platform team"]),
        (json!({"tokenFile": "missing"}), &["missing", "No such file"]),
        (json!({"token": "hunter2\nhunter2"}), &["token holds a line break"]),
        (json!({"client-certificate-data": "hunter2!", "client-key-data": "hunter2!"}), &["client", "base64"]),
    ];
    let (home, (nowhere, _held)) = (Home::new(SEXTON), closed_port());
    for (user, causes) in cases {
        assert_refused(home.run(&kubeconfig(nowhere, user), &["-v=9"]), causes).await;
    }
}

#[tokio::test]
async fn unsafe_elections() {
    let cases = [
        ("--leader-elect-lease-duration=10s", "lease duration must be longer than the renew deadline"),
        ("--leader-elect-renew-deadline=2s", "renew deadline must be longer than the retry period"),
        ("--leader-elect-retry-period=0", "retry period must be above zero"),
        ("--leader-elect-resource-name=a/b", "Lease's name"),
    ];
    let (home, (nowhere, _held)) = (Home::new(SEXTON), closed_port());
    for (flag, cause) in cases {
        // A dry run is the rehearsal, so it must not pass flags that the real run refuses.
        for mode in ["--dry-run=false", "--dry-run"] {
            assert_refused(home.run(&kubeconfig(nowhere, json!({})), &["--leader-elect", flag, mode]), &[cause]).await;
        }
    }
}

#[tokio::test]
async fn a_busy_http_address() {
    let (home, (nowhere, _held)) = (Home::new(SEXTON), closed_port());
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    let sexton = home.run(&kubeconfig(nowhere, json!({})), &["--http-address", &address]);
    assert_refused(sexton, &[&address, "in use"]).await;
}
