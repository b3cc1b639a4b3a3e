//! Carrying out one request of the engine's, and saying what came of it.

use sexton_core::{Catalog, Edit, Failure, Reply, Request, Resource, Shape, wire};
use sexton_runtime::{Call, Client, Discovery, RequestError, Served, printable};
use tokio::time::Instant;

pub(crate) struct Executor {
    client: Client,
    discovery: Discovery,
    dry_run: bool,
}

impl Executor {
    pub(crate) fn new(client: Client, dry_run: bool) -> Self {
        Self { discovery: Discovery::new(client.clone()), client, dry_run }
    }

    /// A write is not sent after `held_until`, nor at all without it.
    pub(crate) async fn execute(&self, request: &Request, held_until: Option<Instant>) -> Reply {
        let outcome = match wire::encode_request(request) {
            Some(_) if self.dry_run && request.is_write() => Ok(Reply::Done),
            Some(http) => {
                let call = Call::new(http.method, http.path).accept(http.accept);
                let call =
                    if request.is_write() { call.not_after(held_until.unwrap_or_else(Instant::now)) } else { call };
                let call = http.body.into_iter().fold(call, |call, (content_type, body)| call.body(content_type, body));
                match request {
                    Request::List { shape, .. } => self.list(call, *shape).await,
                    _ => self.client.send(call).await.map(|body| wire::decode_reply(request, &body)),
                }
            }
            None if *request == Request::Discover { confirm: true } => {
                self.discovery.confirm().await.map(|served| Reply::Catalog(catalog(&served)))
            }
            None => self.discovery.read().await.map(|served| Reply::Catalog(catalog(&served))),
        };
        let reply = outcome.unwrap_or_else(|error| Reply::Failed(failure(&error)));
        self.log(request, &reply);
        reply
    }

    async fn list(&self, call: Call, shape: Shape) -> Result<Reply, RequestError> {
        let (objects, end) = self.client.page(call, |json| wire::decode_object(shape, json)).await?;
        Ok(Reply::Page { objects, resume: end.resume, version: end.resource_version.map(Into::into) })
    }

    fn log(&self, request: &Request, reply: &Reply) {
        let failure = if let Reply::Failed(failure) = reply { Some(failure) } else { None };
        match (request, failure) {
            (Request::Write { resource, object, edit, reason }, _) => {
                let (kind, uid) = (printable(&resource.to_string()), printable(&object.uid.to_string()));
                let (object, (done, to_do)) = (printable(&object.path()), verbs(edit));
                match failure {
                    None if self.dry_run => tracing::info!(%kind, %object, %uid, "would {to_do}: {reason}"),
                    None if matches!(edit, Edit::Delete(_) | Edit::DeleteNow | Edit::Finalize(_)) => {
                        tracing::info!(%kind, %object, %uid, "{done}: {reason}")
                    }
                    None => tracing::debug!(%kind, %object, %uid, "{done}: {reason}"),
                    // The object changed or went, which the engine deals with as a matter of course.
                    Some(error) if matches!(error.status, Some(404 | 409)) => {
                        tracing::debug!(%kind, %object, %error, "did not {to_do}")
                    }
                    Some(error) => tracing::warn!(%kind, %object, %error, "cannot {to_do}"),
                }
            }
            // A conflict means that the same Event exists.
            (Request::Warn(warning), _) if failure.is_none_or(|failure| failure.status != Some(409)) => {
                let (kind, object) = (printable(&warning.resource.to_string()), printable(&warning.object.path()));
                tracing::warn!(%kind, %object, reason = warning.reason, "{}", printable(&warning.message));
            }
            (Request::Discover { .. }, Some(error)) => tracing::warn!(%error, "cannot read discovery"),
            (
                Request::Get { resource, .. } | Request::List { resource, .. } | Request::Create { resource, .. },
                Some(error),
            ) => {
                tracing::debug!(kind = %printable(&resource.to_string()), %error, "a request failed");
            }
            _ => {}
        }
    }
}

fn verbs(edit: &Edit) -> (&'static str, &'static str) {
    match edit {
        Edit::Delete(_) | Edit::DeleteNow => ("deleted", "delete"),
        Edit::Owners(_) => ("changed owner references", "change owner references"),
        Edit::Finalizers(_) => ("changed finalizers", "change finalizers"),
        Edit::Finalize(_) => ("finalized", "finalize"),
        _ => ("updated the status", "update the status"),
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
    catalog
}
