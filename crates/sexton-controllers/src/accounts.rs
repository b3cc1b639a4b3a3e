//! `--use-service-account-credentials`: each controller acts as kube-controller-manager's ServiceAccount for it.
//!
//! Where that account's bootstrap role lacks a verb, the request is rewritten to use one that it has.

use std::sync::Arc;

use serde_json::{Map, Value};
use sexton_core::internal::{CONTROLLERS, KcmAccount, KcmReads, PageReader};
use sexton_core::wire::{self, Http};
use sexton_core::{Name, Request, Resource};
use sexton_runtime::{Call, Client, RequestError, ServiceAccountClient};

use crate::Options;
use crate::execute::RequestContext;

const JSON: &str = "application/json";

/// The core sends a strategic patch only where it means the same as the other.
const MERGE_PATCHES: [&str; 2] = ["application/merge-patch+json", "application/strategic-merge-patch+json"];

/// Who sends the requests of one cluster's controllers.
pub(crate) struct Accounts {
    client: Client,
    /// Empty without [`Options::use_service_account_credentials`].
    accounts: Vec<Account>,
}

struct Account {
    controller: &'static str,
    role: &'static KcmAccount,
    client: ServiceAccountClient,
}

impl Accounts {
    pub(crate) fn new(client: Client, options: &Options) -> Self {
        let controllers = CONTROLLERS.iter().filter(|_| options.use_service_account_credentials);
        let accounts = controllers.filter_map(|controller| {
            let role = controller.kcm_account.as_ref()?;
            let client = client.service_account(role.name, !options.dry_run);
            Some(Account { controller: controller.name, role, client })
        });
        Self { accounts: accounts.collect(), client }
    }

    /// Sends `http`, which encodes `request`, and returns the reply's body.
    ///
    /// Only a [`Request::Get`] or a [`Request::Write`] goes as the account. The reply to a `Get` may be the whole object.
    pub(crate) async fn send(
        &self,
        request: &Request,
        mut http: Http,
        context: &RequestContext,
    ) -> Result<Vec<u8>, RequestError> {
        let account = self.accounts.iter().find(|account| Some(account.controller) == context.controller);
        let Some(Account { role, client: account, .. }) = account else {
            return self.client.send(context.call(http)).await;
        };
        match request {
            Request::Get { resource, namespace, name, .. } => {
                let list = match role.reads {
                    KcmReads::OnlyLists => account.send(list_one(resource, namespace, name)).await?,
                    // Such as a volume's claim. kube-controller-manager's own role has `list` for every kind, but no `get`.
                    KcmReads::Only(plurals) if !resource.group.is_empty() || !plurals.contains(&&*resource.plural) => {
                        self.client.send(list_one(resource, namespace, name)).await?
                    }
                    _ => return account.send(context.call(http)).await,
                };
                Ok(find_in_list(&list, resource, name)?.to_string().into_bytes())
            }
            Request::Write { resource, object, .. } => {
                if http.method == "PATCH" && !role.may_patch {
                    let patch = merge_patch(&http)?;
                    let list = account.send(list_one(resource, &object.namespace, &object.name)).await?;
                    let mut whole = find_in_list(&list, resource, &object.name)?;
                    // The patch's uid and resourceVersion replace those just read, and so stay the preconditions.
                    merge(&mut whole, patch);
                    (http.method, http.body) = ("PUT", Some((JSON, whole.to_string())));
                }
                account.send(context.call(http)).await
            }
            _ => self.client.send(context.call(http)).await,
        }
    }
}

/// A list of one whole object. It names no resourceVersion, so it is as current as a GET.
fn list_one(resource: &Arc<Resource>, namespace: &Name, name: &Name) -> Call {
    let request =
        Request::ListOne { resource: resource.clone(), namespace: namespace.clone(), name: name.clone(), at: None };
    Call::new("GET", wire::encode_request(&request).expect("a list is one HTTP request").path)
}

/// What a GET of the object would have answered.
fn find_in_list(list: &[u8], resource: &Resource, name: &str) -> Result<Value, RequestError> {
    let mut items: Vec<Map<String, Value>> = Vec::new();
    PageReader::read(list, &mut |json| serde_json::from_str(json).map(|item| items.push(item)))?;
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
