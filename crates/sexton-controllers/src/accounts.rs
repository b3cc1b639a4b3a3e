//! Sending a controller's requests as kube-controller-manager's account for it, within that account's bootstrap role.

use serde_json::{Map, Value};
use sexton_core::wire::{self, Http};
use sexton_core::{Request, Resource};
use sexton_runtime::{Call, Client, RequestError, ServiceAccountClient};

use crate::Options;
use crate::execute::Permit;

const JSON: &str = "application/json";

/// The core sends a strategic patch only where it means the same as the other.
const MERGE_PATCHES: [&str; 2] = ["application/merge-patch+json", "application/strategic-merge-patch+json"];

/// What the ClusterRole `system:controller:ACCOUNT` allows, where that is less than the controller asks for.
struct Role {
    controller: &'static str,
    account: &'static str,
    reads: Reads,
    may_patch: bool,
}

enum Reads {
    Everything,
    /// Every kind, but without `get`.
    OnlyLists,
    /// These plurals of the core group.
    Only(&'static [&'static str]),
}

const ROLES: [Role; 5] = [
    Role {
        controller: "garbage-collector-controller",
        account: "generic-garbage-collector",
        reads: Reads::Everything,
        may_patch: true,
    },
    Role {
        controller: "namespace-controller",
        account: "namespace-controller",
        reads: Reads::Everything,
        may_patch: false,
    },
    Role {
        controller: "resourcequota-controller",
        account: "resourcequota-controller",
        reads: Reads::OnlyLists,
        may_patch: false,
    },
    Role {
        controller: "persistentvolumeclaim-protection-controller",
        account: "pvc-protection-controller",
        reads: Reads::Only(&["persistentvolumeclaims", "pods"]),
        may_patch: false,
    },
    Role {
        controller: "persistentvolume-protection-controller",
        account: "pv-protection-controller",
        reads: Reads::Only(&["persistentvolumes"]),
        may_patch: false,
    },
];

/// Who sends the requests of one cluster's controllers.
pub(crate) struct Accounts {
    client: Client,
    /// Empty without [`Options::use_service_account_credentials`].
    accounts: Vec<(&'static Role, ServiceAccountClient)>,
}

impl Accounts {
    pub(crate) fn new(client: Client, options: &Options) -> Self {
        let roles = ROLES.iter().filter(|_| options.use_service_account_credentials);
        Self {
            accounts: roles.map(|role| (role, client.service_account(role.account, !options.dry_run))).collect(),
            client,
        }
    }

    /// Sends `http`, which spells `request`, and gives the reply's body.
    ///
    /// Only a [`Request::Get`] or a [`Request::Write`] goes as the account. The reply to a `Get` may be the whole object.
    pub(crate) async fn send(
        &self,
        request: &Request,
        mut http: Http,
        permit: &Permit,
    ) -> Result<Vec<u8>, RequestError> {
        let Some((role, account)) = self.accounts.iter().find(|(role, _)| Some(role.controller) == permit.controller)
        else {
            return self.client.send(permit.call(http)).await;
        };
        match request {
            Request::Get { resource, namespace, name, .. } => {
                let list = match role.reads {
                    Reads::OnlyLists => account.send(list_one(resource, namespace, name)).await?,
                    // Such as a volume's claim. kube-controller-manager's own role has `list` for every kind, but no `get`.
                    Reads::Only(plurals) if !resource.group.is_empty() || !plurals.contains(&&*resource.plural) => {
                        self.client.send(list_one(resource, namespace, name)).await?
                    }
                    _ => return account.send(permit.call(http)).await,
                };
                Ok(pick(&list, resource, name)?.to_string().into_bytes())
            }
            Request::Write { resource, object, .. } => {
                if http.method == "PATCH" && !role.may_patch {
                    let patch = merge_patch(&http)?;
                    let list = account.send(list_one(resource, &object.namespace, &object.name)).await?;
                    let mut whole = pick(&list, resource, &object.name)?;
                    // The patch's uid and resourceVersion replace those just read, and so stay the preconditions.
                    merge(&mut whole, patch);
                    (http.method, http.body) = ("PUT", Some((JSON, whole.to_string())));
                }
                account.send(permit.call(http)).await
            }
            _ => self.client.send(permit.call(http)).await,
        }
    }
}

/// It names no resourceVersion, so it is as current as a GET.
fn list_one(resource: &Resource, namespace: &str, name: &str) -> Call {
    let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let path = wire::object_path(resource, namespace, &name);
    let (collection, name) = path.rsplit_once('/').unwrap_or_default();
    Call::new("GET", format!("{collection}?fieldSelector=metadata.name%3D{name}"))
}

/// What a GET would have given.
fn pick(list: &[u8], resource: &Resource, name: &str) -> Result<Value, RequestError> {
    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<Map<String, Value>>,
    }

    // serde's message could quote the object.
    let List { items } =
        serde_json::from_slice(list).map_err(|_| RequestError::Malformed("the reply is not a list".into()))?;
    if items.is_empty() {
        return Err(RequestError::absent(&resource.plural, name));
    }
    let found = items.into_iter().map(Value::Object).find(|item| item["metadata"]["name"] == name);
    let mut object =
        found.ok_or_else(|| RequestError::Malformed("the list holds other objects than was asked".into()))?;
    // The items of built-in kinds lack these.
    object["apiVersion"] = resource.api_version().to_string().into();
    object["kind"] = resource.kind.as_str().into();
    Ok(object)
}

fn merge_patch(http: &Http) -> Result<Value, RequestError> {
    let body = http.body.as_ref().filter(|(content_type, _)| MERGE_PATCHES.contains(content_type));
    let patch = body.and_then(|(_, body)| serde_json::from_str(body).ok()).map(Value::Object);
    patch.ok_or_else(|| RequestError::Malformed("only a merge patch can be sent as an update".into()))
}

/// Applies a JSON merge patch (RFC 7396).
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(&key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), change);
        }
    }
    *target = fields.into();
}
