use std::io::Write as _;

use flate2::write::GzEncoder;
use serde_json::json;

use super::*;

fn object(kind: &str, namespace: &str, name: &str) -> Value {
    let metadata =
        json!({"name": name, "namespace": namespace, "uid": name, "creationTimestamp": "2020-01-01T00:00:00Z"});
    json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "items": items, "kind": "List"})
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &[(&str, String)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mtime(1_700_000_000);
        archive.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn open(bytes: impl AsRef<[u8]>) -> Result<Dump, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("saved"), bytes).unwrap();
    Dump::open(&folder.path().join("saved")).map_err(|error| error.to_string())
}

fn open_folder(files: &[(&str, String)]) -> Result<Dump, String> {
    let folder = tempfile::tempdir().unwrap();
    tar::Archive::new(&*tar(files)).unpack(folder.path()).unwrap();
    Dump::open(folder.path()).map_err(|error| error.to_string())
}

/// The names of a kind's objects, followed by `?` if there may be more.
fn seen(dump: &Dump, plural: &str, namespace: &str) -> String {
    let resource = dump.catalog.resources.iter().find(|each| each.plural == plural).unwrap();
    let list = dump.records(resource, namespace);
    String::from_iter(
        list.objects.iter().map(|each| each.object.name.as_str()).chain((!list.is_complete()).then_some("?")),
    )
}

#[test]
fn however_it_was_saved_a_dump_has_the_same_objects() {
    let [a, b] = ["a", "b"].map(|name| list(&[object("Pod", "shop", name)]));
    let both = list(&[a["items"][0].clone(), b["items"][0].clone()]);
    let (text, pretty) = (yaml(&both), format!("{both:#}"));
    let utf_16 = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let kindless = r#"{"metadata":{"name":"a","namespace":"shop","uid":"a"}}"#;
    let log = "==== START logs for container c of pod shop/a ====\n{\"x\":\0\n---\nno newline==== END logs for container c of pod shop/a ====\n";
    let texts = [
        text.clone(),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}# saved\n---\n\n--- # empty\n  # really\n---\n{text}...\n---\nnull\n"),
        format!("$ kubectl get pods\nWarning: old\n{}No resources found\n\u{feff}{}", yaml(&a), yaml(&b)),
        format!("{a}{b}"),
        pretty.replace("{\n", "{\n  // a note\n  # another\n"),
        format!("# saved\n{a:#}\n---\n{}{b:#}\n", yaml(&a)),
        format!("--- {a}\n--- {b}"),
        format!("{:#}", both["items"]),
        yaml(&both["items"]),
        format!("---\n{}", pretty.replace("\"apiVersion\":", "apiVersion:")),
        format!("{{\"apiVersion\":\"v1\",\"items\":[{kindless}],\"kind\":\"PodList\"}}\n{log}{b}"),
        format!("{}{both}", " ".repeat(200_000)),
    ];
    let others = [
        utf_16(&text),
        utf_16(&pretty),
        gzip(text.as_bytes()),
        gzip(&tar(&[("./a.yaml", text.clone()), ("._a.yaml", "\0".into())])),
    ];
    for (position, bytes) in texts.map(String::into_bytes).into_iter().chain(others).enumerate() {
        assert_eq!(open(bytes).map(|dump| seen(&dump, "pods", "shop")).as_deref(), Ok("ab"), "{position}");
    }
}

#[test]
fn only_a_list_shows_that_there_are_no_more() {
    let (a, b, secret) = (object("Pod", "shop", "a"), object("Pod", "bank", "b"), object("Secret", "shop", "s"));
    let mut page = list(std::slice::from_ref(&a));
    page["metadata"] = json!({"continue": "more"});
    let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "m", "namespace": "shop"}});
    let table = [
        (a.clone(), "pods", "shop", "a?"),
        (page, "pods", "shop", "a?"),
        (list(&[a.clone(), manifest]), "pods", "shop", "a?"),
        (list(&[a.clone(), secret.clone()]), "pods", "shop", "a"),
        (list(&[a.clone(), secret.clone()]), "pods", "bank", "?"),
        (list(&[a.clone(), secret.clone()]), "pods", "", "a?"),
        (list(&[a.clone(), secret.clone()]), "services", "shop", "?"),
        (list(&[a, b, secret]), "secrets", "", "s"),
        (list(&[object("Namespace", "", "shop")]), "namespaces", "", "shop?"),
    ];
    for (document, plural, namespace, expected) in table {
        assert_eq!(seen(&open(document.to_string()).unwrap(), plural, namespace), expected, "{plural} of {document}");
    }
}

#[test]
fn the_layouts_of_other_tools_are_read_as_folders_and_as_archives() {
    let pod = object("Pod", "shop", "a");
    let typed = |kind: &str, items: Value| json!({"apiVersion": "v1", "kind": kind, "items": items});
    let mouse = json!({"apiVersion": "zoo.test/v1", "kind": "Mouse", "metadata": pod["metadata"]});
    let cluster_info = [
        ("shop/pods.json", typed("PodList", json!([{"metadata": pod["metadata"]}])).to_string()),
        ("shop/services.json", typed("ServiceList", Value::Null).to_string()),
        ("shop/a/logs.txt", "{".into()),
    ];
    let must_gather = [
        ("timestamp", "2024-05-06 07:08:09.123 +0200 CEST m=+0.1\n".into()),
        ("image/etcd_info/members.json", "Error: no leader: [".into()),
        ("image/namespaces/shop/core/pods.yaml", yaml(&typed("PodList", json!([pod])))),
        ("image/namespaces/shop/core/services.yaml", yaml(&typed("ServiceList", json!([])))),
        ("image/namespaces/shop/pods/a/a.yaml", yaml(&pod)),
    ];
    let velero = [
        ("metadata/version", "1.1.0".into()),
        ("resources/pods/namespaces/shop/a.json", pod.to_string()),
        ("resources/pods/v1-preferredversion/namespaces/shop/a.json", pod.to_string()),
        ("resources/mice.zoo.test/namespaces/shop/a.json", mouse.to_string()),
    ];
    let table: [(&[_], _, _, _); 3] = [
        (&cluster_info, ["pods", "services"], ["a", ""], "2020-01-01T00:00:00Z"),
        (&must_gather, ["pods", "services"], ["a", ""], "2024-05-06T05:08:09Z"),
        (&velero, ["pods", "mice"], ["a?", "a?"], "2020-01-01T00:00:00Z"),
    ];
    for (files, plurals, expected, time) in table {
        for dump in [open_folder(files).unwrap(), open(gzip(&tar(files))).unwrap()] {
            assert_eq!(plurals.map(|plural| seen(&dump, plural, "shop")), expected);
            assert!(dump.time.to_string().starts_with(time), "{}", dump.time);
        }
    }
}

#[test]
fn a_files_own_time_counts_only_if_the_objects_say_too_little() {
    let mut deleted = object("Pod", "shop", "a");
    deleted["metadata"]["deletionTimestamp"] = "2021-01-01T00:00:00Z".into();
    let mut later = object("Pod", "shop", "b");
    later["metadata"]["creationTimestamp"] = "2022-01-01T00:00:00Z".into();
    let time = |items: &[Value]| open(tar(&[("a.json", list(items).to_string())])).unwrap().time.to_string();
    assert_eq!(time(std::slice::from_ref(&deleted)), "2023-11-14T22:13:20Z, when the dump's file was written");
    assert_eq!(time(&[deleted, later]), "2022-01-01T00:00:00Z, the newest time in the dump");
}

#[test]
fn a_broken_dump_is_refused_with_its_file_and_its_fault() {
    let pod = object("Pod", "shop", "a");
    let text = yaml(&list(std::slice::from_ref(&pod)));
    let archive = gzip(&tar(&[("a.yaml", text.clone())]));
    let cluster =
        |uid: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system", "uid": uid}});
    let mut huge = tar::Header::new_gnu();
    huge.set_path("huge.json").unwrap();
    huge.set_size(5 << 30);
    huge.set_cksum();
    let aliases = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let table: [(Vec<u8>, &str); 17] = [
        ("".into(), "holds no Kubernetes objects"),
        ("NAME   READY\nweb    1/1\n".into(), "line 1 is no Kubernetes object"),
        (text.replace("kind: List\n", "").into(), "probably cut off"),
        (format!("{pod}\n---\n{{\"a\": [\n\"hunter2\" 1").into(), "not valid JSON at line 4"),
        ("# one\n\na: 1\nb: [hunter2\n".into(), "not valid YAML at line"),
        ("[".repeat(100_000).into(), "more than 127 levels"),
        (format!("a: {}", "[".repeat(100_000)).into(), "more than 127 levels"),
        (format!("{}a", "- ".repeat(200)).into(), "more than 127 levels"),
        (format!("a0: &a0 x\n{}", String::from_iter(aliases)).into(), "not valid YAML"),
        (format!("{{\"a\": \"{}", "a".repeat(33 << 20)).into(), "limit of 32 MiB"),
        (huge.as_bytes().into(), "limit of 4 GiB"),
        ("PK\u{3}\u{4}\0\0".into(), "NUL bytes"),
        (archive[..archive.len() - 6].into(), "archive is damaged"),
        (tar(&[("inner/a.json", "{\"".into())]), "inner/a.json in"),
        (tar(&[(snapshot::MANIFEST, "{\"format\": 2}".into())]), "format 2"),
        (text.replace("uid: a", "generation: 1").into(), "manifests"),
        (format!("{}{}", cluster("a"), cluster("b")).into(), "another cluster"),
    ];
    for (bytes, expected) in table {
        let error = open(bytes).map(drop).unwrap_err();
        assert!(
            error.contains(expected) && error.contains("/saved") && !error.contains("hunter2"),
            "{expected}: {error}"
        );
    }
}

#[test]
fn aliases_cannot_repeat_a_long_string_without_limit() {
    let head =
        format!("{}a: &a {}\nb: &b [{}]\n", yaml(&object("Pod", "shop", "a")), "x".repeat(4000), "*a,".repeat(100));
    assert_eq!(seen(&open(&head).unwrap(), "pods", "shop"), "a?");
    let many = "*b,".repeat(100);
    for tail in [format!("c: [{many}]"), format!("? [{many}]\n: c"), format!("c: {{<<: {{d: [{many}]}}}}")] {
        let error = open(format!("{head}{tail}\n")).map(drop).unwrap_err();
        assert!(error.ends_with("the aliases in the document at line 1 expand to too much text"), "{error}");
    }
}

#[test]
fn a_repeated_key_is_reported_as_such_whatever_its_name() {
    let error = open("a: 1\ndepth: 1\ndepth: 2\n").map(drop).unwrap_err();
    assert!(error.ends_with("at line 3: duplicate mapping key `depth` is not allowed here"), "{error}");
}

/// Every later release must open this as it is.
#[test]
fn a_snapshot_of_format_1_opens_whole() {
    let manifest = r#"{"format":1,"takenAt":1700000000,"namespace":"","defaultNamespace":"shop","unavailableApis":["m.test/v1"],"kinds":[
        {"apiVersion":"v1","kind":"Pod","plural":"pods","namespaced":true,"aliases":["po"],"versions":["v1"],"verbs":["list"],"objects":1},
        {"apiVersion":"v1","kind":"Service","plural":"services","namespaced":true,"aliases":[],"versions":["v1"],"verbs":[],"objects":0},
        {"apiVersion":"v1","kind":"Secret","plural":"secrets","namespaced":true,"aliases":[],"versions":["v1"],"verbs":[],
         "failure":{"status":403,"message":"forbidden"}}]}"#;
    let files = [
        ("sexton-snapshot.json", manifest.into()),
        ("kinds/pods.json", list(&[object("Pod", "shop", "a")]).to_string()),
    ];
    let dump = open(gzip(&tar(&files))).unwrap();
    assert_eq!(["pods", "services", "secrets"].map(|plural| seen(&dump, plural, "")), ["a", "", "?"]);
    assert_eq!((dump.default_namespace(), &*dump.catalog.stale[0]), ("shop".into(), "m.test/v1"));
    assert!(dump.time.to_string().starts_with("2023-11-14T22:13:20Z"));
    assert!(open(tar(&files[..1])).is_err_and(|error| error.contains("should have 1 pods, but has 0")));
}
