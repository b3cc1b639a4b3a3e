//! Google's discovery document, which decides what the stand-in accepts and may answer. It is a file in the package
//! `google-api-python-client`, whose code is never run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use regex_lite::Regex;
use serde_json::Value;

const PINNED: &str = "google-api-python-client==2.204.1";

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("google");
    sexton_cloud_e2e::python_with(&folder, &["--no-deps", "--no-compile", PINNED]);
    let library = std::fs::read_dir(folder.join("lib")).unwrap().next().unwrap().unwrap().path();
    let file = library.join("site-packages/googleapiclient/discovery_cache/documents/compute.v1.json");
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
});

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Each method, with the segments of its path.
static METHODS: LazyLock<Vec<(Vec<&str>, &Value)>> = LazyLock::new(|| {
    let methods = fields(&DOCUMENT["resources"]).flat_map(|(_, resource)| fields(&resource["methods"]));
    methods.map(|(_, method)| (method["path"].as_str().unwrap().split('/').collect(), method)).collect()
});

/// The method that serves a path, and the parameters in the path.
pub(super) fn route(verb: &str, path: &str) -> Option<(&'static Value, Vec<(String, String)>)> {
    let segments: Vec<&str> = path.split('/').collect();
    let fits = |template: &[&str]| {
        template.len() == segments.len()
            && template.iter().zip(&segments).all(|(part, segment)| part.starts_with('{') || part == segment)
    };
    let (template, method) =
        METHODS.iter().find(|(template, method)| fits(template) && method["httpMethod"] == verb)?;
    let parameters = template.iter().zip(segments).filter(|(part, _)| part.starts_with('{'));
    Some((method, parameters.map(|(part, value)| (part.trim_matches(['{', '}']).into(), value.into())).collect()))
}

pub(super) fn schema(reference: &Value) -> &Value {
    reference["$ref"].as_str().map_or(reference, |name| &DOCUMENT["schemas"][name])
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    static COMPILED: Mutex<BTreeMap<String, Regex>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap();
    compiled.entry(pattern.into()).or_insert_with(|| Regex::new(&format!("^(?:{pattern})$")).unwrap()).is_match(text)
}

/// Collects what the document does not allow.
#[derive(Default)]
pub(super) struct Checker(pub(super) Vec<String>);

impl Checker {
    pub(super) fn parameters(&mut self, method: &Value, parameters: &[(String, String)]) {
        for (name, text) in parameters {
            let rule = &method["parameters"][name];
            let value = if rule["type"] == "string" { text.as_str().into() } else { text.parse().unwrap_or_default() };
            self.value(&format!("{} {name}", method["id"]), rule, &value, None);
        }
    }

    /// `sent_to` is the id of the method, if the value is a part of a request.
    pub(super) fn value(&mut self, at: &str, rule: &Value, value: &Value, sent_to: Option<&Value>) {
        let about = rule["description"].as_str().unwrap_or_default();
        let is_read_only = sent_to.is_some() && (rule["readOnly"] == true || about.starts_with("[Output Only]"));
        let rule = schema(rule);
        let fits = match (rule["type"].as_str(), value) {
            (Some("object"), Value::Object(found)) => {
                for (name, field) in found {
                    let rule = rule["properties"].get(name).unwrap_or(&rule["additionalProperties"]);
                    self.value(&format!("{at}.{name}"), rule, field, sent_to);
                }
                let needs =
                    |rule: &Value| sexton_e2e::items(&rule["annotations"]["required"]).any(|id| Some(id) == sent_to);
                fields(&rule["properties"]).all(|(name, rule)| found.contains_key(name) || !needs(rule))
            }
            (Some("array"), Value::Array(all)) => {
                all.iter().for_each(|each| self.value(at, &rule["items"], each, sent_to));
                true
            }
            (Some("string"), Value::String(text)) => {
                rule["enum"].as_array().is_none_or(|allowed| allowed.contains(value))
                    && rule["pattern"].as_str().is_none_or(|pattern| matches_pattern(pattern, text))
                    && (!matches!(rule["format"].as_str(), Some("int64" | "uint64")) || text.parse::<i128>().is_ok())
            }
            (Some("integer"), Value::Number(number)) => number.is_i64(),
            (Some("number"), Value::Number(_)) | (Some("boolean"), Value::Bool(_)) => true,
            _ => false,
        };
        self.0.extend((!fits || is_read_only).then(|| format!("{at} cannot be {value}")));
    }
}

#[test]
fn what_the_document_does_not_allow_is_caught() {
    let (method, _) = route("POST", "projects/p/global/firewalls").unwrap();
    assert!(route("PUT", "projects/p/global/firewalls").is_none());
    let table = [
        (r#"{"name": "a", "priority": 1}"#, 0),
        (r#"{"priority": 1}"#, 1),
        (r#"{"name": "A"}"#, 1),
        (r#"{"name": "a", "colour": "red", "direction": "UP", "priority": "1", "selfLink": "a"}"#, 4),
    ];
    for (body, faults) in table {
        let mut checker = Checker::default();
        checker.value("", &method["request"], &body.parse().unwrap(), Some(&method["id"]));
        assert_eq!(checker.0.len(), faults, "{body}: {:?}", checker.0);
    }
}
