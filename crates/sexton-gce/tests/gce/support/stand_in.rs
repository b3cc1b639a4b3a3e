//! Serves the store as the Compute Engine API does: by the discovery document, in pages, and through operations.

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde_json::{Value, json};
use sexton_cloud_e2e::Backend;
use sexton_cloud_e2e::http::{Reply, Request};
use sexton_e2e::items;

use super::discovery;
use super::store::{Failure, NOT_FOUND, ROOT, Store, parent_of};

/// Each call must be allowed by the role that this page gives for its command.
const MANUAL: &str = include_str!("../../../../../docs/gce.md");

/// An operation that nobody asks about ends after this many other calls.
const OPERATION_CALLS: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// The method's id without `compute.`, as in `firewalls.insert`.
    action: String,
    pub(crate) path: String,
    pub(crate) token: String,
    method: &'static Value,
    query: BTreeMap<String, String>,
    body: Value,
}

impl Call {
    fn verb(&self) -> &str {
        self.action.rsplit('.').next().unwrap()
    }

    /// IAM names most permissions after their methods.
    fn permission(&self) -> String {
        let (resource, verb) = self.action.split_once('.').unwrap_or_default();
        let verb = match verb {
            "aggregatedList" | "listInstances" => "list",
            "listNetworkEndpoints" | "wait" => "get",
            "insert" => "create",
            "patch" => "update",
            other => other,
        };
        format!("compute.{}.{verb}", resource.replace("regionDisks", "disks"))
    }

    /// The tests' tokens are the names of roles, joined by `+`.
    fn is_permitted(&self) -> bool {
        let roles = self.token.split('+').filter_map(|name| MANUAL.split_once(&format!("title: sexton-{name}\n")));
        let mut words = roles.flat_map(|(_, text)| text.split_once("```").unwrap().0.split([' ', ',', '\n', '[', ']']));
        self.token.contains('.') || words.any(|word| word == self.permission())
    }
}

impl sexton_cloud_e2e::Call for Call {
    fn action(&self) -> &str {
        &self.action
    }

    fn is_write(&self) -> bool {
        self.method["response"]["$ref"] == "Operation" && !self.action.contains("Operations.")
    }
}

struct Operation {
    fields: Value,
    /// The write and the path of its target, until it is carried out.
    work: Option<(Call, String)>,
    age: usize,
}

#[derive(Default)]
pub(crate) struct StandIn {
    pub(crate) store: Store,
    /// No operation ends while this is set.
    pub(crate) is_frozen: bool,
    /// Lists have pages of this size, or else of 500.
    pub(crate) page_size: Option<usize>,
    /// A scope that aggregated lists report as unreachable.
    pub(crate) unreachable: Option<&'static str>,
    operations: BTreeMap<String, Operation>,
    /// The operation of each `requestId`.
    requests: BTreeMap<String, String>,
}

/// `NAME eq REGEX` or `NAME != VALUE`.
fn filter_of(call: &Call) -> impl Fn(&Value) -> bool + use<> {
    let rule = call.query.get("filter").map(|filter| match Vec::from_iter(filter.split(' '))[..] {
        [field, relation @ ("eq" | "!="), value] => {
            (field.to_owned(), relation == "eq", Regex::new(&format!("^{value}$")).unwrap())
        }
        _ => panic!("the stand-in does not know the filter {filter}"),
    });
    move |item| {
        rule.as_ref().is_none_or(|(field, wanted, value)| value.is_match(item[field].as_str().unwrap()) == *wanted)
    }
}

/// `RESOURCE_NOT_READY` as `resourceNotReady`. A reply leaves the first word out of two of them.
fn reply_spelling(code: &str) -> String {
    let code = code.replace("RESOURCE_NOT_FOUND", "NOT_FOUND").replace("RESOURCE_ALREADY", "ALREADY");
    let words = code.split('_').enumerate().map(|(place, word)| {
        word[..usize::from(place > 0)].to_owned() + &word[usize::from(place > 0)..].to_lowercase()
    });
    words.collect()
}

impl StandIn {
    fn carry_out(&mut self, call: &Call, target: &str) -> Result<(), Failure> {
        match call.verb() {
            "insert" => self.store.insert(&call.path, call.body.clone()).map(drop),
            "delete" => self.store.delete(target),
            "patch" => self.store.patch(target, &call.body, "fingerprint"),
            "setLabels" => self.store.patch(target, &call.body, "labelFingerprint"),
            verb @ ("attachNetworkEndpoints" | "detachNetworkEndpoints") => items(&call.body["networkEndpoints"])
                .try_for_each(|each| {
                    self.store.set_member(target, each["instance"].as_str().unwrap(), verb.starts_with("attach"))
                }),
            other => panic!("the stand-in does not model {other}"),
        }
    }

    fn finish(&mut self, path: &str) {
        let Some((call, target)) = self.operations.get_mut(path).unwrap().work.take_if(|_| !self.is_frozen) else {
            return;
        };
        let (outcome, fields) = (self.carry_out(&call, &target), &mut self.operations.get_mut(path).unwrap().fields);
        (fields["status"], fields["progress"]) = (json!("DONE"), json!(100));
        if let Err((status, code)) = outcome {
            (fields["httpErrorStatusCode"], fields["error"]) =
                (json!(status), json!({"errors": [{"code": code, "message": target}]}));
        }
    }

    fn begin(&mut self, call: Call) -> Result<Value, Failure> {
        if let Some(earlier) = call.query.get("requestId").and_then(|id| self.requests.get(id)) {
            return Ok(self.operations[earlier].fields.clone());
        }
        let target = match call.verb() {
            "insert" => format!("{}/{}", call.path, call.body["name"].as_str().unwrap()),
            "delete" | "patch" => self.store.resolve(&call.path)?,
            _ => self.store.resolve(parent_of(&call.path))?,
        };
        if self.operations.values().any(|each| each.work.as_ref().is_some_and(|(_, busy)| *busy == target)) {
            return Err((400, "RESOURCE_NOT_READY"));
        } else if call.verb() == "insert" && self.store.resolve(&target).is_ok() {
            return Err((409, "RESOURCE_ALREADY_EXISTS"));
        }
        let name = format!("operation-{}", self.store.next_number());
        let path = format!("{}/operations/{name}", parent_of(parent_of(&target)));
        let fields = json!({
            "kind": "compute#operation", "name": name, "operationType": call.verb(), "status": "RUNNING", "progress": 0,
            "selfLink": format!("{ROOT}{path}"), "targetLink": format!("{ROOT}{target}"),
        });
        self.requests.extend(call.query.get("requestId").map(|id| (id.clone(), path.clone())));
        self.operations.insert(path, Operation { fields: fields.clone(), work: Some((call, target)), age: 0 });
        Ok(fields)
    }

    /// Each entry comes with its scope.
    fn page(&self, call: &Call, mut entries: Vec<(String, Value)>) -> Value {
        let is_wanted = filter_of(call);
        entries.retain(|(_, entry)| is_wanted(entry));
        let start = call.query.get("pageToken").map_or(0, |token| token.parse().unwrap());
        let (end, key) = (start + self.page_size.unwrap_or(500), call.path.rsplit('/').next().unwrap());
        let mut page = json!({"kind": discovery::schema(&call.method["response"])["properties"]["kind"]["default"]});
        if end < entries.len() {
            page["nextPageToken"] = end.to_string().into();
        }
        let is_aggregated = call.verb() == "aggregatedList";
        if is_aggregated {
            page["items"]["zones/empty"] = json!({"warning": {"code": "NO_RESULTS_ON_PAGE"}});
            self.unreachable
                .into_iter()
                .for_each(|scope| page["items"][scope] = json!({"warning": {"code": "UNREACHABLE"}}));
        }
        for (scope, entry) in entries.into_iter().take(end).skip(start) {
            let list = if is_aggregated { &mut page["items"][scope][key] } else { &mut page["items"] };
            match list.as_array_mut() {
                Some(list) => list.push(entry),
                None => *list = json!([entry]),
            }
        }
        page
    }

    fn list(&self, call: &Call) -> Value {
        let (project, collection) = (call.path.split('/').nth(1).unwrap(), call.path.rsplit('/').next().unwrap());
        let scope_of = |path: &str| {
            let scope = parent_of(path)
                .strip_prefix(&format!("projects/{project}/"))?
                .strip_suffix(collection)?
                .strip_suffix('/')?;
            (call.verb() == "aggregatedList" || parent_of(path) == call.path).then(|| scope.to_owned())
        };
        let operations = self.operations.iter().filter_map(|(path, each)| Some((scope_of(path)?, each.fields.clone())));
        let resources = self.store.paths().filter_map(|path| Some((scope_of(path)?, self.store.get(path))));
        self.page(call, operations.chain(resources).collect())
    }

    fn answer(&mut self, call: Call) -> Result<Value, Failure> {
        let operations = self.operations.iter_mut().filter(|(_, each)| each.work.is_some());
        let due =
            operations.filter_map(|(path, each)| ((each.age += 1, each.age).1 > OPERATION_CALLS).then(|| path.clone()));
        Vec::from_iter(due).iter().for_each(|path| self.finish(path));
        match call.verb() {
            "list" | "aggregatedList" => Ok(self.list(&call)),
            "get" | "wait" if call.action.contains("Operations.") => {
                let path = call.path.trim_end_matches("/wait");
                self.operations.get(path).ok_or(NOT_FOUND)?;
                self.finish(path);
                Ok(self.operations[path].fields.clone())
            }
            "get" => Ok(self.store.get(&self.store.resolve(&call.path)?)),
            verb @ ("listInstances" | "listNetworkEndpoints") => {
                let members =
                    self.store.members(&self.store.resolve(parent_of(&call.path))?).into_iter().map(
                        |path| match verb {
                            "listInstances" => json!({"instance": format!("{ROOT}{path}")}),
                            _ => json!({"networkEndpoint": {"instance": path.rsplit('/').next()}}),
                        },
                    );
                Ok(self.page(&call, members.map(|member| (String::new(), member)).collect()))
            }
            _ => self.begin(call),
        }
    }
}

fn refusal(status: u16, reason: &str) -> Reply {
    let error = json!({"domain": "global", "reason": reason, "message": "As the stand-in wants."});
    Reply::new(status, json!({"error": {"code": status, "message": error["message"], "errors": [error]}}))
}

impl Backend for StandIn {
    const THROTTLED: &str = "rateLimitExceeded";
    const FAILED: &str = "backendError";
    const DENIED: &str = "forbidden";

    type Call = Call;

    fn parse(&mut self, request: Request) -> Call {
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let (path, checker) = (path.trim_start_matches("/compute/v1/"), &mut self.store.checker);
        let (method, mut parameters) = discovery::route(&request.method, path).unwrap_or((&Value::Null, Vec::new()));
        let call = Call {
            action: method["id"].as_str().unwrap_or_default().trim_start_matches("compute.").into(),
            path: path.into(),
            token: request.headers["authorization"].trim_start_matches("Bearer ").into(),
            method,
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            body: request.body.parse().unwrap_or_default(),
        };
        parameters.extend(call.query.clone());
        checker.parameters(method, &parameters);
        if !call.body.is_null() {
            checker.value(&call.action, &method["request"], &call.body, Some(&method["id"]));
        }
        checker.0.extend(method.is_null().then(|| format!("there is no {} {path}", request.method)));
        checker.0.extend((!call.is_permitted()).then(|| format!("{} lacks {}", call.token, call.permission())));
        call
    }

    fn forward(&mut self, call: Call) -> Reply {
        let (action, method) = (call.action.clone(), call.method);
        match if method.is_null() { Err(NOT_FOUND) } else { self.answer(call) } {
            Ok(reply) => {
                self.store.checker.value(&action, &method["response"], &reply, None);
                Reply::new(200, reply)
            }
            Err((status, code)) => refusal(status, &reply_spelling(code)),
        }
    }

    fn refusal(_: &Call, reason: &str) -> Reply {
        refusal(if reason == Self::FAILED { 503 } else { 403 }, reason)
    }

    fn violations(&self) -> Vec<String> {
        self.store.checker.0.clone()
    }
}
