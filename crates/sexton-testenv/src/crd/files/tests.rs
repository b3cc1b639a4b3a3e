use std::fs;

use super::*;

fn yaml(name: &str) -> String {
    format!("apiVersion: {API_VERSION}\nkind: {KIND}\nmetadata:\n  name: {name}\nspec:\n  group: example.test\n")
}

fn object(name: &str) -> Value {
    json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": {"group": "example.test"}})
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// Writes `files` into a new folder and reads `path` within it.
fn read_among(files: &[(&str, &[u8])], path: &str) -> Result<Vec<Crd>> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }
    read(&[folder.path().join(path)], &[])
}

fn read_one(content: &[u8]) -> Result<Vec<Crd>> {
    read_among(&[("crds.yaml", content)], "crds.yaml")
}

fn names(crds: &[Crd]) -> Vec<&str> {
    crds.iter().map(|crd| crd.name.as_str()).collect()
}

#[test]
fn every_way_to_ship_two_crds_reads_alike() {
    let (a, b) = (yaml("a"), yaml("b"));
    let both = format!("{a}---\n{b}");
    let objects = [object("a"), object("b")];
    let untyped = objects.clone().map(|object| json!({"metadata": object["metadata"], "spec": object["spec"]}));
    let typed_list = json!({"apiVersion": API_VERSION, "kind": "CustomResourceDefinitionList", "items": untyped});
    let cases: [(&str, Vec<u8>); _] = [
        ("documents", both.clone().into()),
        ("empty documents", format!("---\n# none\n---\n{a}...\n---\n---\n{b}---\n").into()),
        ("other objects", format!("kind: Namespace\n---\n{both}---\n- 1\n---\ntext\n").into()),
        ("a repeat", format!("{both}---\n{a}").into()),
        ("CRLF", both.replace('\n', "\r\n").into()),
        ("byte order marks", format!("\u{feff}{a}\u{feff}---\n\u{feff}{b}").into()),
        ("UTF-16 LE", utf16(&both, u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&both, u16::to_be_bytes)),
        ("List", format!("\u{feff}{:#}", json!({"kind": "List", "items": objects})).into()),
        ("typed list", typed_list.to_string().into()),
        ("JSON array", json!(objects).to_string().into()),
        ("JSON values", format!("{}\n{}", objects[0], objects[1]).into()),
        ("JSON documents", format!("{}\n---\n{}", objects[0], objects[1]).into()),
    ];
    for (case, content) in cases {
        let crds = read_one(&content).unwrap_or_else(|error| panic!("{case}: {error}"));
        assert_eq!(names(&crds), ["a", "b"], "{case}");
        assert!(crds.iter().all(|crd| crd.object["spec"] == objects[0]["spec"]), "{case}");
    }
}

#[test]
fn scalars_mean_what_they_do_to_kubectl() {
    let text =
        yaml("a") + "  values:\n  - =\n  - '!='\n  - 0644\n  - yes\n  - 'yes'\n  - 2020-01-01\n  - 1.5\n  - 2.0\n";
    let crds = read_one(text.as_bytes()).unwrap();
    assert_eq!(crds[0].object["spec"]["values"], json!(["=", "!=", 420, true, "yes", "2020-01-01", 1.5, 2]));
}

#[test]
fn large_and_deep_schemas_are_read() {
    let (wide, deep) = ("  - x\n".repeat(300_000), format!("{}1{}", "{a: ".repeat(100), "}".repeat(100)));
    let crds = read_one(format!("{}  deep: {deep}\n  wide:\n{wide}", yaml("a")).as_bytes()).unwrap();
    assert_eq!(crds[0].object["spec"]["wide"].as_array().unwrap().len(), 300_000);
    assert_eq!(crds[0].object["spec"]["deep"].pointer(&"/a".repeat(100)), Some(&json!(1)));
}

#[test]
fn an_export_loses_what_tied_it_to_its_cluster() {
    let mut exported = object("a");
    let kept = json!({"name": "a", "labels": {"l": "1"}, "annotations": {"a": "2"}});
    exported["metadata"] = kept.clone();
    exported["metadata"]["resourceVersion"] = json!("7");
    exported["metadata"]["ownerReferences"] = json!([{"uid": "absent"}]);
    assert_eq!(read_one(exported.to_string().as_bytes()).unwrap()[0].object["metadata"], kept);
}

#[test]
fn a_folder_gives_its_own_manifests_only() {
    let [a, b, c] = ["a", "b", "c"].map(yaml);
    let files: &[(&str, &[u8])] = &[
        ("a.yml", a.as_bytes()),
        ("b.YAML", b.as_bytes()),
        ("c.yaml.orig", c.as_bytes()),
        ("patches.yaml/c.yaml", c.as_bytes()),
        ("._a.yml", b"\0\x05\x16\x07"),
        ("deployment.yaml", b"{{- if .Values.on }}\nkind: Deployment\n{{- end }}\n"),
        ("empty.json", b""),
    ];
    assert_eq!(names(&read_among(files, ".").unwrap()), ["a", "b"]);
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let a = yaml("a");
    let cases: [(Vec<u8>, &str); _] = [
        (format!("{{{{- if .Values.crds }}}}\n{a}{{{{- end }}}}\n").into(), "helm template"),
        (format!("{a}\tscope: Cluster\n").into(), "a tab at line"),
        (format!("{a}{a}").into(), "duplicate"),
        (object("a").to_string().trim_end_matches('}').into(), "invalid JSON"),
        ([a.as_bytes(), b"# gr\xf6\xdfe"].concat(), "line 7 is not UTF-8"),
        ([utf16(&a, u16::to_le_bytes), vec![0x00, 0xd8]].concat(), "line 7 is not UTF-16"),
        (utf16(&a, u16::to_le_bytes)[2..].into(), "NUL bytes"),
        (format!("{a}  deep: {}{}", "[".repeat(200), "]".repeat(200)).into(), "depth"),
        (a.replace("/v1", "/v1beta1").into(), "v1beta1"),
        (a.replace("name:", "title:").into(), "no metadata.name"),
        (format!("{a}---\n{a}  scope: Cluster\n").into(), "defines it differently"),
    ];
    for (content, cause) in cases {
        for path in ["bad.yaml", "."] {
            let files: &[(&str, &[u8])] = &[("bad.yaml", &content), ("good.yaml", &yaml("b").into_bytes())];
            let message = read_among(files, path).unwrap_err().to_string();
            assert!(message.contains("bad.yaml") && message.contains(cause), "{cause}: {message}");
        }
    }
}

#[test]
fn a_path_without_crds_is_a_mistake() {
    let files: &[(&str, &[u8])] = &[("bases/a.yaml", &yaml("a").into_bytes()), ("other.yaml", b"kind: Pod")];
    for (path, cause) in [(".", "subfolders"), ("other.yaml", "holds no"), ("missing.yaml", "No such file")] {
        let message = read_among(files, path).unwrap_err().to_string();
        assert!(message.contains(path) && message.contains(cause), "{message}");
    }
}
