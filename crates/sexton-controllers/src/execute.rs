//! Carrying out one request of the engine's, and saying what came of it.

use std::sync::atomic::{AtomicBool, Ordering};

use sexton_core::wire::{self, Http};
use sexton_core::{Catalog, Failure, Reply, Request, Resource, Shape};
use sexton_runtime::{Call, Client, ConnectionEpoch, Discovery, RequestError, Served};
use tokio::time::Instant;

use crate::accounts::Accounts;
use crate::{Options, log};

/// Under which terms one request is sent.
pub(crate) struct Permit {
    pub(crate) controller: Option<&'static str>,
    /// A write is not sent after this, nor at all without it.
    pub(crate) held_until: Option<Instant>,
    /// Nor once the server may be another than the one that it was decided on.
    pub(crate) epoch: ConnectionEpoch,
    /// Whether it is a write to a kind that kube-apiserver serves itself.
    pub(crate) is_local: bool,
}

impl Permit {
    pub(crate) fn call(&self, http: Http) -> Call {
        let call = Call::new(http.method, http.path).accept(http.accept);
        let call = match http.method {
            "GET" => call,
            _ => call.not_after(self.held_until.unwrap_or_else(Instant::now)).within_epoch(self.epoch.clone()),
        };
        http.body.into_iter().fold(call, |call, (content_type, body)| call.body(content_type, body))
    }
}

pub(crate) struct Executor {
    pub(crate) client: Client,
    accounts: Accounts,
    discovery: Discovery,
    dry_run: bool,
    /// Cleared when a dry run finds that it has no right to try its writes.
    checks_admission: AtomicBool,
}

impl Executor {
    pub(crate) fn new(client: Client, options: &Options) -> Self {
        let (discovery, dry_run) = (Discovery::new(client.clone()), options.dry_run);
        Self {
            accounts: Accounts::new(client.clone(), options),
            client,
            discovery,
            dry_run,
            checks_admission: AtomicBool::new(!options.dry_run_skips_admission),
        }
    }

    pub(crate) async fn execute(&self, request: &Request, permit: &Permit) -> Reply {
        let outcome = match (request, wire::encode_request(request)) {
            _ if self.dry_run && request.is_write() => Ok(self.pretend(request, permit).await),
            (Request::List { shape, .. }, Some(http)) => self.list(permit.call(http), *shape).await,
            (Request::NextEvent { .. }, Some(http)) => self.watch(request, permit.call(http), 1).await,
            (Request::Replay { count, .. }, Some(http)) => self.watch(request, permit.call(http), *count).await,
            (_, Some(http)) => self.send(request, http, permit).await,
            (Request::Discover { confirm: true }, None) => {
                self.discovery.confirm().await.map(|served| Reply::Catalog(catalog(&served)))
            }
            (_, None) => self.discovery.read().await.map(|served| Reply::Catalog(catalog(&served))),
        };
        let reply = outcome.unwrap_or_else(|error| Reply::Failed(failure(&error)));
        log::outcome(request, &reply, self.dry_run);
        reply
    }

    async fn send(&self, request: &Request, http: Http, permit: &Permit) -> Result<Reply, RequestError> {
        self.accounts.send(request, http, permit).await.map(|body| wire::decode_reply(request, &body))
    }

    /// Tries a write on admission alone. It counts as done unless admission refuses it.
    async fn pretend(&self, request: &Request, permit: &Permit) -> Reply {
        let may_try = permit.is_local && self.checks_admission.load(Ordering::Relaxed);
        let Some(http) = wire::encode_dry_run(request).filter(|_| may_try) else { return Reply::Done };
        let Err(error) = self.send(request, http, permit).await.map_err(|error| failure(&error)) else {
            return Reply::Done;
        };
        if error.is_from_admission() {
            return Reply::Failed(error);
        }
        let lacks_rights = error.status == Some(403) && error.message.contains(" cannot ");
        if lacks_rights && self.checks_admission.swap(false, Ordering::Relaxed) {
            tracing::warn!(%error, "cannot check whether admission would refuse a write, without the right to send it");
        }
        Reply::Done
    }

    async fn watch(&self, request: &Request, call: Call, events: usize) -> Result<Reply, RequestError> {
        self.client.first_events(call, events).await.map(|body| wire::decode_reply(request, &body))
    }

    async fn list(&self, call: Call, shape: Shape) -> Result<Reply, RequestError> {
        let (objects, end) = self.client.page(call, |json| wire::decode_object(shape, json)).await?;
        Ok(Reply::Page { objects, resume: end.continue_token, version: end.resource_version.map(Into::into) })
    }
}

/// A failed request, in the core's terms.
pub fn failure(error: &RequestError) -> Failure {
    match error {
        RequestError::Refused(status) => {
            let mut failure = Failure::refused(status.code, &status.message);
            failure.subject = status.subject.as_ref().map(|(kind, name)| (kind.into(), name.into()));
            failure.retry_after = status.retry_after;
            failure
        }
        RequestError::Unreachable(why) => Failure::unreachable(why),
        // The connection held, so these concern one kind, as a gateway's errors do.
        RequestError::TimedOut(_) => Failure::refused(504, error.to_string()),
        RequestError::TooLarge(_) => Failure::refused(413, error.to_string()),
        _ => Failure::refused(502, error.to_string()),
    }
}

/// A reading of discovery, in the core's terms.
pub fn catalog(served: &Served) -> Catalog {
    let mut catalog = Catalog::default();
    for each in served.resources() {
        let mut resource = Resource::default();
        resource.group = each.collection.group.as_str().into();
        resource.version = each.collection.version.as_str().into();
        resource.plural = each.collection.plural.as_str().into();
        resource.kind = each.kind.as_str().into();
        resource.namespaced = each.namespaced;
        resource.verbs = each.verbs.iter().map(String::as_str).collect();
        catalog.resources.push(resource);
    }
    catalog.stale = served.stale().map(Into::into).collect();
    catalog.undiscovered = served.undiscovered.iter().map(Into::into).collect();
    catalog.unserved = served.unserved.iter().map(Into::into).collect();
    catalog.served_elsewhere = served.served_elsewhere.iter().map(Into::into).collect();
    catalog.has_peers = served.has_peers;
    catalog
}
