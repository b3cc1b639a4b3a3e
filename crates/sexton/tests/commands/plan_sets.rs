//! `plan` for what people really delete: sets, manifests and releases, with what breaks and the gates for CI.

use serde_json::{Value, json};
use sexton_e2e::{HOLD, Home, bare_cluster, items, wait_until};

use crate::SEXTON;
use crate::fixes::pod;
use crate::fixture::{Fixture, protected, rows};

fn names(list: &Value) -> Vec<String> {
    let mut names = rows(list, &["/name"]);
    names.sort();
    names
}

#[tokio::test]
async fn a_set_is_one_deletion_however_it_is_named() {
    let (fixture, home) = (Fixture::new("sets").await, Home::new(SEXTON));
    let mut owners = Vec::new();
    for name in ["a", "b"] {
        owners.push(fixture.add("ConfigMap", name, json!({"metadata": {"labels": {"app": "db"}}})).await);
    }
    fixture.bound_claim("shared", json!({"ownerReferences": owners})).await;
    let manifest = |name: &str| {
        format!(
            "\u{feff}# saved\r\n---\r\napiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: x\r\n  name: {name}\r\n"
        )
    };
    home.write("all/a.yaml", manifest("a"));
    home.write("all/notes.txt", "{");
    home.write("all/deeper/rest.yml", manifest("b") + &manifest("gone"));
    let folder = home.path("all").display().to_string();
    for set in
        ["cm/a cm/b cm/a", "cm a b", "cm,secret -l app=db", "cm --all", &format!("-f {folder} -R --ignore-not-found")]
    {
        let report = fixture.json(&format!("plan {set}"));
        assert_eq!(
            (names(&report["deleted"]).join(" "), names(&report["targets"]).join(" ")),
            ("a b shared".into(), "a b".into()),
            "{set}"
        );
        assert_eq!(report["target"], report["targets"][0]);
    }
    assert_eq!(names(&fixture.json(&format!("plan -f {folder}"))["surviving"]), ["shared"]);
    assert!(fixture.text("plan cm -l app=none").starts_with("This deletes nothing"));
    assert!(
        fixture
            .text("plan cm a b")
            .starts_with("This deletes 3 objects: 2 ConfigMap, 1 PersistentVolumeClaim.\n\nData that goes")
    );

    let table = [
        ("cm/a --fail-on=data-loss,protected,stuck,partial --max-deleted=1", 0),
        ("cm a b", 0),
        ("cm a b --fail-on=protected --max-deleted=3", 0),
        ("cm a b --fail-on=data-loss", 3),
        ("cm a b --max-deleted=2 -o markdown", 3),
        ("cm a b --fail-on=typo", 2),
        ("cm a gone", 1),
        ("cm/a b", 1),
        (&format!("-f {folder} -R"), 1),
    ];
    for (arguments, code) in table {
        assert_eq!(fixture.sexton(&format!("plan {arguments}")).status.code(), Some(code), "{arguments}");
    }
}

#[tokio::test]
async fn a_violation_names_the_way_to_the_object_at_risk() {
    let fixture = Fixture::new("at-risk").await;
    let top = fixture.owned("ConfigMap", "top", &[]).await;
    let middle = fixture.owned("Secret", "middle", &[&top]).await;
    fixture.add("Secret", "labelled", json!({"metadata": protected(&[&middle])})).await;
    fixture.bound_claim("on-volume", json!({"ownerReferences": [top]})).await;
    fixture
        .patch(
            "PersistentVolume",
            "on-volume",
            json!({"metadata": protected(&[]), "spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
        )
        .await;
    let mut web = pod("");
    web["metadata"] = json!({"ownerReferences": [top]});
    let mut web = fixture.add("Pod", "web", web).await;
    web["controller"] = true.into();
    fixture.bound_claim("web-scratch", json!({"ownerReferences": [web]})).await;
    let violations =
        rows(&fixture.json("plan cm/top")["violations"], &["/rule", "/path/0/name", "/path/1/name", "/path/2/name"]);
    assert_eq!(violations, ["protected top on-volume", "protected top middle labelled"]);
}

#[tokio::test]
async fn garbage_that_is_still_there_counts_and_saves_nothing() {
    let cluster = bare_cluster().await;
    let fixture = Fixture::on(&cluster, "shop").await;
    let tenant = fixture.owned("ClusterRole", "tenant", &[&fixture.owned("ClusterRole", "gone", &[]).await]).await;
    let (doomed, alive) =
        (fixture.owned("ConfigMap", "doomed", &[&tenant]).await, fixture.owned("ConfigMap", "alive", &[]).await);
    fixture.add("Secret", "precious", json!({"metadata": protected(&[&doomed, &alive])})).await;
    let code = |target: &str| fixture.sexton(&format!("plan {target} --fail-on=protected")).status.code();
    assert_eq!(code("cm/alive"), Some(0));
    fixture.delete("ClusterRole", "gone", "Background").await;
    assert_eq!(code("cm/alive"), Some(3));
    fixture.delete("ConfigMap", "alive", "Background").await;
    assert_eq!(["ns/shop", "cm/doomed", "clusterrole/tenant"].map(code), [Some(3); 3]);
}

#[tokio::test]
async fn it_says_what_breaks_and_what_would_be_refused() {
    let cluster = bare_cluster().await;
    let fixture = Fixture::on(&cluster, "shop").await;
    for name in ["password", "extra"] {
        fixture.owned("Secret", name, &[]).await;
    }
    let mut user = pod("");
    user["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "password"}}, {"secretRef": {"name": "extra", "optional": true}}]);
    fixture.deployment("backup-operator", 1).await;
    fixture.patch("Deployment", "backup-operator", json!({"spec": {"template": user}})).await;
    fixture.add("Pod", "alone", user).await;
    fixture.add("Service", "hooks", json!({"spec": {"ports": [{"port": 443}]}})).await;
    // Nothing here is of this kind, so the Service is never dialled.
    fixture
        .webhook("Validating hooks CREATE nothings", &json!({"service": {"namespace": "shop", "name": "hooks"}}))
        .await;
    fixture.held("ConfigMap", "held", &[]).await;
    fixture.stuck("ConfigMap", "stuck", HOLD, json!({})).await;
    let breaks = |set: &str| rows(&fixture.json(&format!("plan {set}"))["breaks"], &["/problem", "/name"]);
    assert_eq!(breaks("secret --all"), ["LosesDependency backup-operator", "LosesDependency alone"]);
    assert_eq!(breaks("ns/shop"), ["LosesService hooks", "LosesController held", "AlreadyStuck stuck"]);
    assert_eq!(breaks("cm/held"), [""; 0]);
    fixture.add("Node", "doomed", json!({})).await;
    let bound = json!({"spec": {"nodeName": "doomed", "containers": [{"name": "main", "image": "none"}]}});
    fixture.add("Pod", "bound", bound).await;
    assert_eq!(breaks("node/doomed"), ["LosesNode bound"]);
    fixture.api.send_ok("DELETE", "/api/v1/namespaces/shop/pods/bound", json!({"gracePeriodSeconds": 0})).await;
    assert_eq!(fixture.sexton("plan ns/shop --fail-on=stuck").status.code(), Some(3));
    assert_eq!(names(&fixture.json("plan all --all")["targets"]), ["alone", "backup-operator", "hooks"]);

    let report = fixture.json("plan ns/default");
    assert_eq!((names(&report["deleted"]), names(&report["refused"])), (vec![], vec!["default".into()]));
    fixture.policy("DELETE", "oldObject.metadata.name != 'password'", None).await;
    wait_until("the policy refuses", async || names(&fixture.json("plan secret --all")["refused"]) == ["password"])
        .await;
    assert_eq!(names(&fixture.json("plan secret --all")["deleted"]), ["extra"]);
    let report = fixture.json("plan ns/shop");
    assert_eq!((names(&report["refused"]), names(&report["stuck"])), (vec!["password".into()], vec!["shop".into()]));
    assert!(!names(&report["deleted"]).contains(&"password".into()));
}

#[tokio::test]
async fn with_rights_in_one_namespace_it_reads_that_one_and_says_so_first() {
    let fixture = Fixture::new("tenant").await;
    for number in 0..60 {
        fixture.owned("Secret", &format!("s{number}"), &[]).await;
    }
    fixture
        .add("Role", "all", json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]}))
        .await;
    fixture
        .add(
            "RoleBinding",
            "all",
            json!({"roleRef": {"kind": "Role", "name": "all"}, "subjects": [{"kind": "User", "name": "tom"}]}),
        )
        .await;
    wait_until("the role is in force", async || fixture.sexton("plan ns/tenant --as=tom").status.success()).await;
    assert_eq!(
        names(&fixture.json("plan ns/tenant --as=tom")["deleted"]),
        names(&fixture.json("plan ns/tenant")["deleted"])
    );
    let text = fixture.text("plan ns/tenant --as=tom");
    assert!(text.starts_with("This answer is partial") && text.contains("… and 55 more of kind Secret"), "{text}");
    let codes = ["ns/tenant", "secret --all"]
        .map(|set| fixture.sexton(&format!("plan {set} --as=tom --fail-on=partial")).status.code());
    assert_eq!(codes, [Some(3), Some(0)]);
}

#[tokio::test]
async fn the_plan_of_a_release_is_what_helm_then_deletes() {
    let (fixture, home) = (Fixture::with_controllers("release").await, Home::new(SEXTON));
    let helm = sexton_testenv::helm().await.unwrap();
    let helm = |line: &str| {
        fixture.paste(&json!(format!("cd {}; {} -n release {line}", home.path("").display(), helm.display())))
    };
    let template = |name: &str, annotations: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "annotations": annotations}});
    home.write("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
    let annotations = [
        ("plain", json!({})),
        ("kept", json!({"helm.sh/resource-policy": "keep"})),
        ("mistyped", json!({"helm.sh/resource-policy": "retain"})),
        ("hook", json!({"helm.sh/hook": "post-install"})),
        ("missing", json!({})),
    ];
    for (name, annotations) in annotations {
        home.write(&format!("chart/templates/{name}.yaml"), template(name, annotations).to_string());
    }
    helm("install shop chart");
    home.write("chart/templates/later.yaml", template("later", json!({})).to_string());
    helm("upgrade shop chart");
    fixture.delete("ConfigMap", "missing", "Background").await;
    let later = sexton_e2e::owner_reference(&fixture.api.get_or_null(&fixture.path("ConfigMap", "later")).await);
    fixture.owned("Secret", "dependent", &[&later]).await;

    let all = async || {
        let (maps, secrets) =
            (fixture.send_to_collection("GET", "ConfigMap").await, fixture.send_to_collection("GET", "Secret").await);
        Vec::from_iter(
            items(&maps.body["items"])
                .chain(items(&secrets.body["items"]))
                .map(|each| each["metadata"]["name"].as_str().unwrap().to_owned()),
        )
    };
    let (planned, mut expected) = (names(&fixture.json("plan --helm shop")["deleted"]), all().await);
    expected.retain(|name| !planned.contains(name));
    assert!(planned.len() == 5 && expected.contains(&"kept".into()), "{planned:?}");
    helm("uninstall shop");
    sexton_e2e::wait_for(expected, all).await;
    assert_eq!(fixture.sexton("plan --helm shop").status.code(), Some(1));
}
