//! The log's first line, and the question that the kubectl plugin asks.

use serde_json::{Value, json};
use sexton_e2e::{Canary, Home, PooledCluster, Process, closed_port};

use crate::SEXTON;

const QUESTION: &str = "Start? [y/N]";

#[tokio::test]
async fn the_first_line_names_the_cluster_without_its_login() {
    let (home, (nowhere, _held)) = (Home::new(SEXTON), closed_port());
    let config = json!({
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("https://me:hunter2@{nowhere}/k8s/?key=hunter2")}}],
    });
    home.write("fleet/.keep", "");
    let server = format!("https://{nowhere}/k8s");
    let table: [(&[&str], _); 3] = [
        (&[], json!({"server": server, "context": "prod"})),
        (&["--clusters-from-dir=fleet"], json!({"clusters_from_dir": "fleet", "server": null})),
        (
            &["--clusters-from-secrets=a=b", "--secrets-namespace=c"],
            json!({"server": server, "clusters_from_secrets": "a=b", "secrets_namespace": "c"}),
        ),
    ];
    for (flags, fields) in table {
        let mut sexton = home.run(&config, &[&["--logging-format=json"], flags].concat());
        let first: Value = serde_json::from_str(&sexton.logged("").await).unwrap();
        assert!(fields.as_object().unwrap().iter().all(|(name, value)| first[name] == *value), "{fields}");
        assert!(!sexton.log().contains("hunter2"));
    }
}

#[tokio::test]
async fn naming_the_cluster_does_not_use_up_a_kubeconfig_in_a_pipe() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let line = r#"exec "$SEXTON" run --leader-elect=false --http-address= --kubeconfig <(cat "$CONFIG")"#;
    let mut bash = home.command("bash");
    bash.args(["-c", line]).env("SEXTON", SEXTON).env("CONFIG", cluster.kubeconfig());
    let _sexton = Process::spawn(&mut bash).watching().await;
    cluster.cascade().await;
}

/// Runs `line` on a terminal, on which `typed` is typed and then the end of input. `$RUN` holds the usual arguments.
fn on_terminal(cluster: &PooledCluster, home: &Home, line: &str, typed: &str) -> Process {
    for (name, program) in [("kubectl-sexton", SEXTON.as_ref()), ("kubectl", cluster.kubectl())] {
        _ = std::os::unix::fs::symlink(program, home.path(name));
    }
    home.write("typed", typed);
    let mut shell = home.command("sh");
    shell.args(["-c", r#"PATH=$HOME:$PATH exec script -qec "exec $0" /dev/null < typed"#, line]);
    shell.env("RUN", "run --leader-elect=false --http-address=").env("SEXTON", SEXTON);
    Process::spawn(shell.env("KUBECONFIG", cluster.kubeconfig()).env("SHELL", "/bin/sh"))
}

#[tokio::test]
async fn the_kubectl_plugin_starts_on_a_terminal_only_after_a_yes() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let canary = Canary::create(&cluster).await;
    let server = cluster.admin_config()["clusters"][0]["cluster"]["server"].take();
    let target = format!("in {} (context \"sexton\")", server.as_str().unwrap());
    for (redirection, typed) in [("", "n\n"), ("", "\n"), ("", "yes?\n"), ("", ""), ("2> log", "no\n")] {
        let mut sexton = on_terminal(&cluster, &home, &format!("kubectl sexton $RUN {redirection}"), typed);
        assert_eq!(sexton.exit_code().await, Some(1));
        assert!(sexton.log().contains(&target) && sexton.log().contains(QUESTION));
    }
    assert!(canary.current().await.is_some());
    let mut sexton = on_terminal(&cluster, &home, "kubectl sexton $RUN", "Y\n");
    canary.collected().await;
    sexton.signal(rustix::process::Signal::TERM);
    sexton.exit_code().await;
}

#[tokio::test]
async fn nothing_else_asks() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    for line in
        ["$SEXTON $RUN", "kubectl sexton $RUN --dry-run", "kubectl sexton $RUN --yes", "kubectl sexton $RUN < typed"]
    {
        let mut sexton = on_terminal(&cluster, &home, line, "no\n").watching().await;
        assert!(!sexton.log().contains(QUESTION), "{line}");
        // `script` passes the signal on, and waits.
        sexton.signal(rustix::process::Signal::TERM);
        sexton.exit_code().await;
    }
}
