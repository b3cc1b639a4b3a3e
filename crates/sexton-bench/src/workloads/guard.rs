//! How fast the guard answers, what it holds, and how much it slows a cascade beside a webhook that always says yes.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sexton_runtime::{Call, Client, Connection, ServingCertificate, Tasks, Trust, WebhookServer};
use sexton_testenv::Cluster;

use crate::api::{Api, Propagation, wait_until};
use crate::objects::Object;
use crate::population::Population;
use crate::process::Process;
use crate::report;
use crate::trial::Subject;

const OBJECTS: usize = 50_000;
const LARGE_CASCADE: usize = 5_000;
const COLLECTED_CASCADE: usize = 4_800;

/// How many reviews one round sends, of an object without dependents and of the large cascade.
const REVIEWS: [usize; 2] = [2_000, 100];

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// Nothing reports when the API server has picked up a configuration.
const CONFIGURATION_DELAY: Duration = Duration::from_secs(2);

pub(super) async fn run(rounds: u32, sexton: &Path) -> Result<()> {
    let (cluster, tasks) = (Cluster::builder().without_controllers().start().await?, Tasks::new());
    let (api, identity) = (Api::new(&cluster).await?, rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
    let (certificate, key) = (cluster.folder().join("guard.crt"), cluster.folder().join("guard.key"));
    std::fs::write(&certificate, identity.cert.pem())?;
    std::fs::write(&key, identity.signing_key.serialize_pem())?;
    let population = Population::create(&api, OBJECTS - LARGE_CASCADE).await?;
    let owner = create_family(&api, "large", LARGE_CASCADE).await?;

    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let flags = [
        format!("--webhook-address={address}"),
        format!("--tls-cert-file={}", certificate.display()),
        format!("--tls-private-key-file={}", key.display()),
    ];
    let usual = ["guard", "--mode=enforce", "--http-address=", "--kubeconfig"].map(OsStr::new).into_iter();
    let guard =
        Process::start(sexton, usual.chain([cluster.kubeconfig().as_os_str()]).chain(flags.iter().map(OsStr::new)))?;
    let client = client_of(address, &identity.cert.pem(), &tasks).await?;
    let pod = population.all.first().context("there are no pods")?;
    let reviews = [review(&api, pod, "pods").await?, review(&api, &owner, "configmaps").await?];
    let ask = async |review: &Call| anyhow::Ok(String::from_utf8(client.send(review.clone()).await?)?);
    let is_whole = |answer: &str| {
        answer.contains(&format!("deletes {} objects", LARGE_CASCADE + 1)) && !answer.contains("not checked")
    };
    wait_until("the guard has read the cluster", async || {
        Ok(ask(&reviews[1]).await.is_ok_and(|answer| is_whole(&answer)))
    })
    .await?;
    guard.wait_until_idle().await?;

    let names = ["an object without dependents".to_owned(), format!("a cascade of {LARGE_CASCADE}")];
    for ((review, count), name) in reviews.iter().zip(REVIEWS).zip(names) {
        let mut percentiles = Vec::new();
        for _ in 0..rounds {
            let mut times = Vec::new();
            for _ in 0..count {
                let started = Instant::now();
                ensure!(ask(review).await?.contains(r#""allowed":true"#), "the guard has refused");
                times.push(started.elapsed().as_secs_f64() * 1e6);
            }
            times.sort_by(f64::total_cmp);
            percentiles.push(report::quantile(&times, 0.99));
        }
        report::values(&format!("The answer for {name}, 99th percentile of {count}"), percentiles, " µs");
    }
    report::values(&format!("Memory of `guard` with {OBJECTS} objects"), vec![guard.memory("VmRSS")?], " MiB");
    let run = Subject::Sexton.launch(sexton, &cluster, &[])?;
    population.check_by_removing_one(&api).await?;
    run.wait_until_idle().await?;
    report::values("Memory of `run`", vec![run.memory("VmRSS")?], " MiB");
    drop(run);

    let yes = WebhookServer::bind(
        ([127, 0, 0, 1], 0).into(),
        ServingCertificate::load(certificate, key).map_err(|error| anyhow!(error))?,
    )
    .await?;
    let addresses = [yes.address(), address];
    yes.serve(&tasks, |body| std::future::ready(say_yes(&body)));
    let manager = Subject::Unthrottled.launch(sexton, &cluster, &[])?;
    population.check_by_removing_one(&api).await?;
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds as usize {
        // They take turns at going first.
        for side in [round % 2, 1 - round % 2] {
            let name = format!("round-{round}-{side}");
            let owner = create_family(&api, &name, COLLECTED_CASCADE).await?;
            register(&api, addresses[side], &identity.cert.pem()).await?;
            manager.wait_until_idle().await?;
            let (mut watch, started) = (api.watch("ConfigMap", &name).await?, Instant::now());
            api.delete(&owner, Propagation::Background).await?;
            watch.wait_for_deletions("dependent", COLLECTED_CASCADE).await?;
            times[side].push(started.elapsed());
            api.json(Call::new("DELETE", format!("{CONFIGURATIONS}/measured"))).await?;
        }
    }
    report::times(
        &format!("Unthrottled KCM's cascade of {COLLECTED_CASCADE}, with a webhook that always says yes"),
        &times[0],
    );
    report::times("The same with the guard", &times[1]);
    report::ratios("The second, in times the first", &times[1], &times[0]);
    Ok(cluster.stop().await?)
}

/// Creates a namespace with an owner of this many, and gives the owner.
async fn create_family(api: &Api, namespace: &str, size: usize) -> Result<Object> {
    api.create(Object::new("Namespace", "", namespace)).await?;
    let owner = api.create(Object::new("ConfigMap", namespace, "owner")).await?;
    api.create_all(
        (0..size).map(|number| Object::new("ConfigMap", namespace, &format!("dependent-{number}")).owned_by(&[&owner])),
    )
    .await?;
    Ok(owner)
}

/// With the whole object in it, as the API server sends it.
async fn review(api: &Api, object: &Object, plural: &str) -> Result<Call> {
    let (kind, resource) =
        (json!({"version": "v1", "kind": object.kind()}), json!({"version": "v1", "resource": plural}));
    let request = json!({"uid": "1", "operation": "DELETE", "kind": kind, "resource": resource, "oldObject": api.get(&object.path()).await?});
    Ok(Call::new("POST", "/validate").body("application/json", json!({"request": request}).to_string()))
}

async fn client_of(address: SocketAddr, certificate: &str, tasks: &Tasks) -> Result<Client> {
    let server = json!({"server": format!("https://{address}"), "certificate-authority-data": BASE64_STANDARD.encode(certificate)});
    let (context, users) =
        (json!({"name": "a", "context": {"cluster": "a", "user": "a"}}), json!([{"name": "a", "user": {}}]));
    let config = json!({"clusters": [{"name": "a", "cluster": server}], "users": users, "contexts": [context], "current-context": "a"});
    Ok(Client::new(Connection::from_kubeconfig(config.to_string().as_bytes(), Trust::Full)?, tasks).await?)
}

fn say_yes(body: &[u8]) -> Result<String, String> {
    let review: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let response = json!({"uid": review["request"]["uid"], "allowed": true});
    Ok(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}).to_string())
}

/// It fails closed, so that a webhook which is not reached cannot pass for a fast one.
async fn register(api: &Api, address: SocketAddr, certificate: &str) -> Result<()> {
    let hook = json!({
        "name": "measured.example.com",
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"]}],
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{address}/validate"), "caBundle": BASE64_STANDARD.encode(certificate)},
    });
    let configuration = json!({"metadata": {"name": "measured"}, "webhooks": [hook]});
    api.json(Call::new("POST", CONFIGURATIONS).body("application/json", configuration.to_string())).await?;
    tokio::time::sleep(CONFIGURATION_DELAY).await;
    Ok(())
}
