//! Credentials, the project, lists that are partial or long, and a Shared VPC.

use std::process::Command;

use serde_json::json;
use sexton_cloud_e2e::{Call, Fault, NODES, Report, TestCloud};

use crate::support::{Fixture, Maker};

const DELETE: &str = "sweep --min-age=0s --delete";

#[tokio::test]
async fn a_partial_list_a_wrong_project_or_a_reused_name_ends_a_run_before_its_first_write() {
    let fixture = Fixture::start().await;
    Maker::of_lab(&fixture).await;
    fixture.proxy.state().unreachable = Some("zones/east-b");
    fixture.report(DELETE).assert_refused("cannot reach zones/east-b");
    fixture.proxy.state().unreachable = None;
    for words in [DELETE, "run --controllers=volume --http-address= --leader-elect=false"] {
        let mut command = fixture.command("read");
        Report::of(command.args(words.split(' ')).args(["--cluster-name=lab", "--project=other"]))
            .assert_refused("in the project mine");
    }
    for node in &fixture.nodes {
        let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.9.9.9"}]}});
        fixture.patch(NODES, &format!("{node}/status"), status).await;
    }
    fixture.report(DELETE).assert_refused("with its address");
    assert_eq!(fixture.proxy.writes(), [""; 0]);
}

#[tokio::test]
async fn a_key_file_wins_over_the_metadata_server_and_is_never_quoted() {
    let fixture = Fixture::start().await;
    let key = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout;
    let account = json!({
        "type": "service_account", "client_email": "sexton@example.com", "project_id": "mine",
        "private_key_id": "1", "private_key": String::from_utf8(key).unwrap(),
    });
    let sweep_with = |content: String| {
        let (mut command, file) = (fixture.command("read"), fixture.cluster.folder().join("key.json"));
        std::fs::write(&file, content).unwrap();
        Report::of(command.env("GOOGLE_APPLICATION_CREDENTIALS", file).args([
            "sweep",
            "--cluster-name=lab",
            "--project=mine",
        ]))
    };
    assert_eq!(sweep_with(account.to_string()).status, 0);
    assert_eq!((fixture.proxy.take_calls()[0].token.split('.').count(), fixture.metadata.take_calls().len()), (3, 0));
    let report = sweep_with(json!("a-secret").to_string());
    report.assert_refused("credentials file is not valid");
    assert!(!report.log.contains("a-secret"));

    fixture.metadata.script(|_| Fault::Refuse("404"));
    fixture.report("sweep").assert_refused("cannot get a token from Google");
}

#[tokio::test]
async fn a_sweeps_calls_grow_with_pages() {
    let fixture = Fixture::start().await;
    let (lab, mut made) = (Maker::of_lab(&fixture).await, 0);
    for count in [100, 1000] {
        while made < count {
            made += lab.external("gone", &format!("{made:04}f"), false).len();
        }
        assert_eq!(fixture.report("sweep --min-age=0s").those("leaked").len(), count + lab.shared.len());
        let calls = fixture.proxy.take_calls().len();
        println!("{count} resources take {calls} calls");
        assert!(calls <= 23 + count / 500, "{count}: {calls}");
    }
}

#[tokio::test]
async fn a_shared_vpcs_firewalls_go_only_with_what_is_proved_here_and_a_denial_holds_them() {
    let fixture = Fixture::start().await;
    let (lab, network) =
        (Maker::of_lab(&fixture).await, fixture.insert("projects/host/global/networks", json!({"name": "vpc"})));
    fixture.instance("east-a", "other", json!({"networkInterfaces": [{"network": network}]}));
    let [ours, theirs] = ["1", "2"].map(|uid| {
        let name = format!("k8s-{}-http-hc", Maker::short_uid(uid));
        fixture.insert(
            "projects/host/global/firewalls",
            json!({"name": name, "network": network, "targetTags": ["lab-node"]}),
        )
    });
    lab.external("gone", "1", false);
    let deny = |is_denied: fn(&str) -> bool| {
        fixture.proxy.script(move |call| {
            if call.path.starts_with("projects/host") && is_denied(call.action()) {
                Fault::Refuse("forbidden")
            } else {
                Fault::Pass
            }
        });
    };
    deny(|_| true);
    let report = fixture.report("sweep --min-age=0s");
    assert!(report.status == 0 && report.log.contains("host project host are left alone"), "{report:?}");
    deny(|action| action.ends_with("delete"));
    fixture.report(DELETE).assert_has(&[(&ours, "held", "forbidden")]);
    deny(|_| false);
    assert_eq!(fixture.report(&format!("{DELETE} --only-cluster")).status, 0);
    assert_eq!(fixture.all(), [theirs].into());
}
