//! Which kubeconfig is read, and the forms that it may take.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sexton_e2e::{Home, PooledCluster, Process, closed_port, with_user};

use crate::SEXTON;
use crate::connecting::agree;

#[tokio::test]
async fn the_flag_comes_before_the_variable_and_that_before_the_home_folder() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    home.write("good", cluster.admin_config().to_string());
    home.write(".kube/config", "[");
    for (flags, variable) in [(&["--kubeconfig", "good"][..], ".kube/config"), (&[], "good")] {
        let _sexton = Process::spawn(home.sexton(flags).env("KUBECONFIG", variable)).watching().await;
        cluster.cascade().await;
    }
}

#[tokio::test]
async fn a_list_is_merged_and_the_first_value_wins() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut config = cluster.admin_config();
    // As `kubectl config set-credentials` leaves a new file.
    let users = json!({"current-context": "", "clusters": null, "contexts": null, "users": config["users"].take()});
    home.write("users", users.to_string());
    home.write("empty", "");
    home.write("rest", config.to_string());
    home.write("late", json!({"current-context": "other"}).to_string());
    let _sexton = Process::spawn(home.sexton(&[]).env("KUBECONFIG", "missing:users::empty:rest:late")).watching().await;
    cluster.cascade().await;
}

#[tokio::test]
async fn context_chooses_the_cluster_unless_it_is_empty() {
    let (cluster, home, (nowhere, _held)) = (PooledCluster::acquire().await, Home::new(SEXTON), closed_port());
    let mut config = cluster.admin_config();
    let good = format!("--context={}", config["current-context"].as_str().unwrap());
    let down = json!({"name": "down", "cluster": {"server": format!("http://{nowhere}")}});
    config["clusters"].as_array_mut().unwrap().push(down);
    config["contexts"].as_array_mut().unwrap().push(json!({"name": "down", "context": {"cluster": "down"}}));
    config["current-context"] = json!("down");
    home.run(&config, &["--context="]).logged(&format!("cannot connect to {nowhere}")).await;
    let _sexton = home.run(&config, &[&good]).watching().await;
    cluster.cascade().await;
}

#[tokio::test]
async fn paths_are_relative_to_the_kubeconfig() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut config = cluster.admin_config();
    for (section, field) in
        [("cluster", "certificate-authority"), ("user", "client-certificate"), ("user", "client-key")]
    {
        let fields = &mut config[format!("{section}s")][0][section];
        let data = fields[format!("{field}-data")].take();
        home.write(&format!("deep/pki/{field}"), BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap());
        fields[field] = json!(format!("pki/{field}"));
    }
    home.write("deep/config", config.to_string());
    let _sexton = Process::spawn(&mut home.sexton(&["--kubeconfig=deep/config"])).watching().await;
    cluster.cascade().await;
}

#[tokio::test]
async fn empty_and_null_fields_count_as_absent() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    home.write("token", cluster.token("blanks").await);
    for blank in [json!(""), Value::Null] {
        let mut config = with_user(cluster.admin_config(), json!({"tokenFile": "token"}));
        for field in ["token", "username", "password", "as", "as-uid", "client-certificate", "client-key-data"] {
            config["users"][0]["user"][field] = blank.clone();
        }
        for field in ["tls-server-name", "proxy-url", "certificate-authority"] {
            config["clusters"][0]["cluster"][field] = blank.clone();
        }
        let _sexton = home.run(&config, &[]).watching().await;
        cluster.cascade().await;
    }
}

#[tokio::test]
async fn base64_may_be_wrapped() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut config = cluster.admin_config();
    for field in
        ["/clusters/0/cluster/certificate-authority", "/users/0/user/client-certificate", "/users/0/user/client-key"]
    {
        let data = config.pointer_mut(&format!("{field}-data")).unwrap();
        let (head, tail) = data.as_str().unwrap().split_at(76);
        *data = json!(format!("{head}\r\n{tail}\n"));
    }
    let _sexton = home.run(&config, &[]).watching().await;
    cluster.cascade().await;
}

#[tokio::test]
async fn a_file_may_be_saved_by_windows() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let mut kubectl = home.command(cluster.kubectl());
    let yaml = kubectl.arg("--kubeconfig").arg(cluster.kubeconfig()).args(["config", "view", "--raw"]).output();
    let text = format!("\u{feff}{}", String::from_utf8(yaml.unwrap().stdout).unwrap().replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        home.write(".kube/config", bytes);
        let _sexton = Process::spawn(&mut home.sexton(&[])).watching().await;
        cluster.cascade().await;
    }
}

#[tokio::test]
async fn entries_that_are_not_used_may_be_odd() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let exec =
        json!({"interactiveMode": "", "provideClusterInfo": null, "args": [null], "env": [{"value": null}, null]});
    let odd = [
        ("users", json!({"name": "b", "user": {"auth-provider": {"name": "gcp", "config": null}}})),
        ("users", json!({"name": "c", "user": {"auth-provider": {"config": {"expiry": null}}}})),
        ("users", json!({"name": "d", "user": {"exec": exec, "client-key": "missing", "tokenFile": "missing"}})),
        ("users", json!({"name": "e", "user": {"exec": {"interactiveMode": "Sometimes"}, "extensions": [{}]}})),
        ("users", json!({"name": "f", "user": {"as-groups": [null], "as-user-extra": {"scope": null}}})),
        ("users", Value::Null),
        ("clusters", json!({"name": "b", "cluster": {"certificate-authority": "missing", "proxy-url": "a b"}})),
        ("clusters", json!({"cluster": {"extensions": [{"name": "minikube"}, {"extension": null}]}})),
        ("contexts", json!({"name": "b", "context": {}})),
        ("contexts", json!({"name": null, "context": {"cluster": null, "namespace": "c"}})),
    ];
    let mut config = cluster.admin_config();
    for (list, entry) in odd {
        config[list].as_array_mut().unwrap().insert(0, entry);
    }
    config["extensions"] = json!([{"name": "tool"}]);
    config["preferences"] = json!({"extensions": [null]});
    agree(&cluster, &home, &config.to_string(), &[], None).await;
}

#[tokio::test]
async fn odd_yaml_and_a_client_key_without_a_certificate_do_no_harm() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    let config =
        with_user(cluster.admin_config(), json!({"token": cluster.token("repeated").await, "client-key": "gone"}));
    let fields = config.as_object().unwrap().iter().map(|(name, value)| format!("{name}: {value}\n"));
    let extension = format!("{{name: tool, extension: [&digest 12e4567{}]}}", ", *digest".repeat(200));
    let text = format!("current-context: earlier\nextensions: [{extension}]\n{}", fields.collect::<String>());
    agree(&cluster, &home, &text, &[], None).await;
}

#[tokio::test]
async fn two_dots_in_a_path_leave_a_linked_folder_by_its_name() {
    let (cluster, home) = (PooledCluster::acquire().await, Home::new(SEXTON));
    home.write("token", cluster.token("linked").await);
    home.write("dotfiles/kube/config", with_user(cluster.admin_config(), json!({"tokenFile": "../token"})).to_string());
    std::os::unix::fs::symlink("dotfiles/kube", home.path(".kube")).unwrap();
    agree(&cluster, &home, "", &[("KUBECONFIG", "")], None).await;
}
