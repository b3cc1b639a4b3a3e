//! Sends one of the engine's requests, and turns the outcome into a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sexton_core::internal::protobuf::Schema;
use sexton_core::internal::{ACCEPT_PROTOBUF_METADATA, Encoded, FailureCause, read_object};
use sexton_core::wire::{self, Http};
use sexton_core::{Catalog, Reply, Request, Resource, Shape};
use sexton_runtime::{Call, Client, ConnectionEpoch, Discovery, RequestError, Served};
use tokio::time::Instant;

use crate::accounts::Accounts;
use crate::{Journal, Options, log};

/// Who sends a request, and the conditions under which a write may still go out.
pub(crate) struct RequestContext {
    pub(crate) controller: Option<&'static str>,
    /// The leader's renew deadline. A write is not sent after this, or if it is `None`.
    pub(crate) held_until: Option<Instant>,
    /// A write is not sent after a connection has been lost, because the server may have been restored.
    pub(crate) epoch: ConnectionEpoch,
    /// Whether it is a write to a kind that kube-apiserver serves itself.
    pub(crate) is_local: bool,
}

impl RequestContext {
    pub(crate) fn call(&self, http: Http) -> Call {
        // The reply to a write is read only if it is an error, so it may come in the form that costs the server least.
        let accept = if self.is_local { ACCEPT_PROTOBUF_METADATA } else { http.accept };
        let call = Call::new(http.method, http.path).accept(accept);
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
    journal: Option<Journal>,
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
            journal: options.journal.clone(),
            checks_admission: AtomicBool::new(!options.dry_run_skips_admission),
        }
    }

    pub(crate) async fn execute(&self, request: &Request, context: &RequestContext) -> Reply {
        let outcome = match (request, wire::encode_request(request)) {
            _ if self.dry_run && request.is_write() => Ok(self.send_dry_run(request, context).await),
            (Request::List { shape, .. }, Some(http)) => self.list(context.call(http), *shape).await,
            (Request::NextEvent { .. }, Some(http)) => self.watch(request, context.call(http), 1).await,
            (Request::Replay { count, .. }, Some(http)) => self.watch(request, context.call(http), *count).await,
            (_, Some(http)) => self.send(request, http, context).await,
            (Request::Discover { confirm: true }, None) => {
                self.discovery.confirm().await.map(|served| Reply::Catalog(catalog(&served)))
            }
            (_, None) => self.discovery.read().await.map(|served| Reply::Catalog(catalog(&served))),
        };
        let reply = outcome.unwrap_or_else(|error| Reply::Failed(error.to_failure()));
        log::outcome(request, &reply, self.dry_run);
        self.journal.iter().for_each(|journal| journal.record(request, &reply));
        reply
    }

    async fn send(&self, request: &Request, http: Http, context: &RequestContext) -> Result<Reply, RequestError> {
        self.accounts.send(request, http, context).await.map(|body| wire::decode_reply(request, &body))
    }

    /// Tries a write on admission alone. It counts as done unless admission refuses it.
    async fn send_dry_run(&self, request: &Request, context: &RequestContext) -> Reply {
        let may_try = context.is_local && self.checks_admission.load(Ordering::Relaxed);
        let Some(http) = wire::encode_dry_run(request).filter(|_| may_try) else { return Reply::Done };
        let Err(error) = self.send(request, http, context).await.map_err(|error| error.to_failure()) else {
            return Reply::Done;
        };
        if error.is_from_admission() {
            return Reply::Failed(error);
        }
        let lacks_rights = FailureCause::Authorization.explains(&error);
        if lacks_rights && self.checks_admission.swap(false, Ordering::Relaxed) {
            tracing::warn!(%error, "cannot check whether admission would refuse a write, without the right to send it");
        }
        Reply::Done
    }

    async fn watch(&self, request: &Request, call: Call, events: usize) -> Result<Reply, RequestError> {
        self.client.first_events(call, events).await.map(|body| wire::decode_reply(request, &body))
    }

    async fn list(&self, call: Call, shape: Shape) -> Result<Reply, RequestError> {
        let decode = |encoded: Encoded| read_object(shape, encoded).map(Arc::new);
        let (objects, metadata) = self.client.page_with(call, Schema::of(shape), decode).await?;
        Ok(Reply::Page { objects, resume: metadata.continue_token, version: metadata.resource_version.map(Into::into) })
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
