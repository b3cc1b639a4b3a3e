//! What an exec plugin is given, and where it is found.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use sexton_e2e::{Home, PooledCluster, Process, credential, exec_user, with_user};

use crate::SEXTON;
use crate::connecting::agree;

#[tokio::test]
async fn a_plugin_is_told_the_truth_about_the_terminal_and_may_show_its_errors() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    home.write("credential", credential(json!({"token": cluster.token("terminal").await})));
    let script = r#"[ -t 0 ] && on=true || on=false; echo "terminal:$on $KUBERNETES_EXEC_INFO" >&2; cat credential"#;
    let was_told = |log: &str, interactive: bool| {
        log.contains(&format!("terminal:{interactive}")) && log.contains(&format!(r#""interactive":{interactive}"#))
    };
    for (mode, refusal) in [("Never", None), ("IfAvailable", None), ("Always", Some("not a terminal"))] {
        let mut user = exec_user(script);
        user["exec"]["interactiveMode"] = json!(mode);
        let log = agree(&cluster, &home, &with_user(cluster.admin_config(), user).to_string(), &[], refusal).await;
        assert_eq!(was_told(&log, false), refusal.is_none(), "{mode}: {log}");

        let mut terminal = home.command("script");
        terminal.args(["-qec", r#""$SEXTON" why ns/default --kubeconfig=config"#, "/dev/null"]);
        let mut sexton = Process::spawn(terminal.env("SEXTON", SEXTON));
        assert_eq!(sexton.exit_code().await, Some(0));
        assert!(was_told(&sexton.log(), mode != "Never"), "{mode}");
    }
}

#[tokio::test]
async fn a_plugin_is_found_and_read_as_kubectl_does_it() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let token = cluster.token("found").await;
    home.write("credential", credential(json!({"token": token, "clientCertificateData": "", "clientKeyData": ""})));
    home.write("nothing", credential(json!({"token": ""})));
    home.write("deep/bin/login", "#!/bin/sh\ncat credential\n");
    std::fs::set_permissions(home.path("deep/bin/login"), PermissionsExt::from_mode(0o755)).unwrap();
    let changed = |script: &str, field: &str, value: Value| {
        let mut user = exec_user(script);
        user["exec"][field] = value;
        user
    };
    let mut with_certificate = cluster.admin_config()["users"][0]["user"].take();
    with_certificate["exec"] = exec_user("exit 1")["exec"].take();
    let env = json!([{"name": "PATH", "value": "/nowhere"}, {"name": "OUTER"}, {"name": "NULL", "value": null}]);
    let table = [
        (changed("", "command", json!("./bin/login")), None),
        (changed("", "command", json!("../deep/bin/login")), None),
        (changed("", "command", json!("deep/bin/login")), Some("No such file")),
        (changed(r#"[ -z "$OUTER" ] && /bin/cat credential"#, "env", env), None),
        (changed("cat credential", "provideClusterInfo", Value::Null), None),
        (changed("cat credential", "interactiveMode", json!("never")), Some("interactiveMode")),
        (changed("echo session expired >&2; exit 1", "interactiveMode", json!("Never")), Some("session expired")),
        (exec_user("cat nothing"), Some("neither a token")),
        (with_certificate, None),
    ];
    for (user, refusal) in table {
        home.write("deep/config", with_user(cluster.admin_config(), user).to_string());
        agree(&cluster, &home, "", &[("KUBECONFIG", "config:deep/config"), ("OUTER", "set")], refusal).await;
    }
}
