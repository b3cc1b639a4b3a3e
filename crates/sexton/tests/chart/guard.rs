//! The guard as the chart registers it, on a loopback URL.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sexton_e2e::{Home, closed_port, items, owner_reference, wait_until};

use crate::SEXTON;
use crate::fixture::{Fixture, NAMESPACE};
use crate::release::Release;

#[tokio::test]
async fn the_rendered_configuration_guards_all_but_its_own_namespace_leases_and_events() {
    let (fixture, home, (address, socket)) = (Fixture::start().await, Home::new(SEXTON), closed_port());
    let off = json!({"enabled": false});
    let guard = json!({"enabled": true, "mode": "enforce", "url": format!("https://{address}")});
    let values = json!({"loops": {"garbageCollector": off, "namespace": off, "resourceQuota": off}, "guard": guard});
    let release = Release::install(&fixture, values).await;
    assert_eq!(release.object("Deployment", "sexton-guard")["spec"]["replicas"], 2);
    assert_eq!(release.names("PodDisruptionBudget"), ["sexton-guard"]);
    let mut flags = vec![format!("--webhook-address={address}")];
    for (flag, key) in [("tls-cert-file", "tls.crt"), ("tls-private-key-file", "tls.key")] {
        home.write(
            key,
            BASE64_STANDARD
                .decode(release.object("Secret", "sexton-guard-tls")["data"][key].as_str().unwrap())
                .unwrap(),
        );
        assert!(release.args("sexton-guard").contains(&&*format!("--{flag}=/etc/sexton/tls/{key}")));
        flags.push(format!("--{flag}={}", home.path(key).display()));
    }
    drop(socket);
    let mut replica = release.start_with(&fixture, &flags).await.remove(0);

    let (api, labels) = (&fixture.api, json!({"sexton/protect": "true"}));
    let owner = api.add("", "ClusterRole", "owner", json!({})).await;
    let metadata = json!({"labels": labels, "ownerReferences": [owner_reference(&api.get_or_null(&owner).await)]});
    api.add("default", "Secret", "precious", json!({"metadata": metadata})).await;
    wait_until("the guard refuses", async || {
        api.send("DELETE", &format!("{owner}?dryRun=All"), &Value::Null)
            .await
            .body
            .to_string()
            .contains("Secret default/precious")
    })
    .await;
    replica.assert_never_refused().await;
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    api.create(lease, json!({"metadata": {"name": "a", "labels": labels}})).await;
    api.delete(&format!("{lease}/a")).await;
    api.delete(&api.add("default", "Event", "a", json!({"metadata": {"labels": labels}})).await).await;
    api.delete(&api.add(NAMESPACE, "Secret", "a", json!({"metadata": {"labels": labels}})).await).await;
    replica.process.stop().await;
    api.delete(&owner).await;
}

#[tokio::test]
async fn cert_manager_gets_a_certificate_for_the_service_and_the_controllers_are_exempt() {
    let fixture = Fixture::start().await;
    for kind in ["Issuer", "Certificate"] {
        fixture.define("cert-manager.io", kind).await;
    }
    // Nothing is deleted here, so the API server never dials the Service.
    let release =
        Release::install(&fixture, json!({"guard": {"enabled": true, "certManager": {"enabled": true}}})).await;
    let (certificate, configuration) = (
        &release.object("Certificate", "sexton-guard")["spec"],
        release.object("ValidatingWebhookConfiguration", "sexton-guard"),
    );
    let service = &configuration["webhooks"][0]["clientConfig"]["service"];
    assert_eq!(certificate["dnsNames"][0], format!("{}.{NAMESPACE}.svc", service["name"].as_str().unwrap()));
    assert_eq!(
        configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
        format!("{NAMESPACE}/sexton-guard")
    );
    assert_eq!(
        (release.names("Issuer"), release.names("Secret")),
        (vec![certificate["issuerRef"]["name"].as_str().unwrap()], vec![])
    );
    let pod = &release.object("Deployment", "sexton-guard")["spec"]["template"]["spec"];
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], certificate["secretName"]);
    let port = &release.object("Service", service["name"].as_str().unwrap())["spec"]["ports"][0];
    assert!(
        port["port"] == service["port"]
            && items(&pod["containers"][0]["ports"]).any(|each| each["name"] == port["targetPort"])
    );
    assert!(
        release.args("sexton-guard").contains(&&*format!("--exempt-user=system:serviceaccount:{NAMESPACE}:sexton"))
    );
}
