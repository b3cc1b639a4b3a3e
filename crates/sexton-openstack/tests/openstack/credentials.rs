//! The credentials are found where the `openstack` command finds them, and wrong ones end a run before any write.

use std::process::Command;

use serde_json::json;
use sexton_cloud_e2e::{Call, Fault, Report};

use crate::support::{Fixture, LAB, PASSWORD, Project, address, fresh_uuid};

#[tokio::test]
async fn a_reader_or_an_application_credential_in_clouds_yaml_can_report_through_the_catalog() {
    let fixture = Fixture::start().await;
    let (project, reader) = (&fixture.project, fresh_uuid());
    let (leak, _) = project.balancer(&["kube_service_lab_default_gone"], Some(&fixture.nodes[0])).await;
    LAB.admin.add_user(&reader, &project.project, "reader");
    let made =
        project.create(&format!("keystone/users/{}/application_credentials", project.user), json!({"name": "a"}));
    let (url, project) = (format!("http://{}", address("keystone")), &project.project);
    let clouds = json!({"clouds": {
        "reader": {"auth": {"auth_url": url, "username": reader, "password": PASSWORD, "project_id": project}},
        "application": {
            "auth_type": "v3applicationcredential",
            "auth": {"auth_url": url, "application_credential_id": made["id"], "application_credential_secret": made["secret"]},
        },
    }});
    std::fs::write(fixture.cluster.folder().join("clouds.yaml"), clouds.to_string()).unwrap();
    for cloud in ["reader", "application"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sexton-openstack"));
        command.env_clear().env("KUBECONFIG", fixture.cluster.kubeconfig()).current_dir(fixture.cluster.folder());
        command.args(["sweep", "--cluster-name=lab", "--min-age=0s", "-ojson", "--os-cloud", cloud]);
        Report::of(&mut command).assert_has(&[(&leak, "leaked", "its Service is gone")]);
    }
}

#[tokio::test]
async fn wrong_credentials_or_a_wrong_project_are_named_and_an_expired_token_is_replaced() {
    let (fixture, other) = (Fixture::start().await, Project::open());
    other.group("gone", &[]);
    let elsewhere = [("OS_USERNAME", &*other.name), ("OS_PROJECT_NAME", &other.name)];
    let (sweep, run) = ("sweep --min-age=0s --delete", "run --controllers=volume --http-address= --leader-elect=false");
    let table = [
        (sweep, &[("OS_PASSWORD", "a-secret")][..], "cannot log in to Keystone"),
        (run, &[("OS_PASSWORD", "a-secret")], "cannot log in to Keystone"),
        (sweep, &elsewhere, "no node of this cluster is a server of the project"),
        (run, &elsewhere, "no node of this cluster is a server of the project"),
        ("teardown --delete --project=0123", &[], "and not for 0123"),
        ("run --http-address= --leader-elect=false --subnet=none", &[], "cannot use --subnet"),
    ];
    for (words, variables, cause) in table {
        let report =
            Report::of(fixture.command("").args(words.split(' ')).arg("--cluster-name=lab").envs(variables.to_vec()));
        report.assert_refused(cause);
        assert!(!report.log.contains("a-secret"));
    }
    assert!(fixture.proxy.take_calls().iter().all(|call| !call.is_write()));

    let mut calls = 0;
    fixture.proxy.script(move |_| if (calls += 1, calls).1 == 3 { Fault::Refuse("401") } else { Fault::Pass });
    assert_eq!((fixture.report("sweep").status, fixture.proxy.count("POST tokens")), (0, 2));
}
