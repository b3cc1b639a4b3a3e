//! The requests that reach the API server, or a simulator of it.

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::Value;
use sexton_runtime::{Call, Client, Collection, RequestError};

pub trait ApiServer {
    /// A `PATCH` is a merge patch.
    fn request(
        &self,
        method: &'static str,
        path: String,
        body: Option<Value>,
    ) -> LocalBoxFuture<'_, Result<Value, RequestError>>;

    /// Gives every object that exists now, and not from a cache.
    fn list_all<'a>(
        &'a self,
        collection: Collection,
        each: &'a mut (dyn FnMut(Value) + Send),
    ) -> LocalBoxFuture<'a, Result<(), RequestError>>;
}

impl ApiServer for Client {
    fn request(
        &self,
        method: &'static str,
        path: String,
        body: Option<Value>,
    ) -> LocalBoxFuture<'_, Result<Value, RequestError>> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let call =
            body.into_iter().fold(Call::new(method, path), |call, body| call.body(content_type, body.to_string()));
        let decode = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes).map_err(|_| RequestError::Malformed("the reply is not JSON".into()))
        };
        self.send(call).map(move |reply| reply.and_then(decode)).boxed_local()
    }

    fn list_all<'a>(
        &'a self,
        collection: Collection,
        each: &'a mut (dyn FnMut(Value) + Send),
    ) -> LocalBoxFuture<'a, Result<(), RequestError>> {
        async move { self.list(&collection, each).await }.boxed_local()
    }
}
