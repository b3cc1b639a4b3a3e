//! Reading a collection page by page.

use std::fmt::Write;

use serde::Deserialize;
use sexton_core::internal::protobuf::{ListReader, Schema};
use sexton_core::internal::{
    ACCEPT_METADATA_LIST, Encoded, PAGE_SIZE, PageError, PageMeta, PageReader, escape, smaller_page,
};

use super::Client;
use super::call::Call;
use super::error::RequestError;
use super::response::Response;
use super::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::collection::Collection;

/// The `metadata` of one page of a list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PageMeta")]
#[non_exhaustive]
pub struct ListMeta {
    /// The version of the whole list.
    pub resource_version: Option<String>,
    /// The token for the next page, if there is one.
    pub continue_token: Option<String>,
    /// The same as `continue_token`.
    #[deprecated(note = "use `continue_token`")]
    pub resume: Option<String>,
}

#[doc(hidden)]
impl From<PageMeta> for ListMeta {
    #[expect(deprecated, reason = "both names of the token are filled")]
    fn from(page: PageMeta) -> Self {
        let continue_token = page.continue_token();
        Self { resource_version: page.resource_version, resume: continue_token.clone(), continue_token }
    }
}

impl Client {
    /// Sends a request for one page of a list. Only what `decode` makes of each item's JSON is held in memory.
    pub async fn page<T: Send>(
        &self,
        call: Call,
        decode: impl Fn(&str) -> serde_json::Result<T> + Sync,
    ) -> Result<(Vec<T>, ListMeta), RequestError> {
        with_timeout(REQUEST_TIMEOUT, async { read_json_page(self.request(call).await?, &decode).await }).await
    }

    /// The same, in protobuf if there is a schema and the server has it. `call` asks for JSON, which is the fallback.
    #[doc(hidden)]
    pub async fn page_with<T: Send>(
        &self,
        call: Call,
        schema: Option<Schema>,
        decode: impl Fn(Encoded) -> serde_json::Result<T> + Sync,
    ) -> Result<(Vec<T>, ListMeta), RequestError> {
        let decode_json = |json: &str| decode(Encoded::Json(json));
        let Some(schema) = schema else { return self.page(call, decode_json).await };
        let read = with_timeout(REQUEST_TIMEOUT, async {
            match self.request(call.clone().preferring_protobuf()).await? {
                response if response.is_protobuf() => read_protobuf_page(response, schema, &decode).await,
                response => read_json_page(response, &decode_json).await,
            }
        });
        match read.await {
            Err(error) if error.may_be_due_to_protobuf() => self.page(call, decode_json).await,
            outcome => outcome,
        }
    }

    /// Gives `each` every object that exists now, read in pages and not from a cache. If it fails, the list is
    /// incomplete, so an object that was not given may still exist.
    pub async fn list<T: serde::de::DeserializeOwned + Send>(
        &self,
        collection: &Collection,
        each: impl FnMut(T) + Send,
    ) -> Result<(), RequestError> {
        list_pages(collection, false, |call| self.page(call, |json| serde_json::from_str(json)), each).await.map(drop)
    }
}

async fn read_json_page<T: Send>(
    response: Response,
    decode: &(impl Fn(&str) -> serde_json::Result<T> + Sync),
) -> Result<(Vec<T>, ListMeta), RequestError> {
    let (mut items, mut reader) = (Vec::new(), PageReader::default());
    let on_item = &mut |json: &str| decode(json).map(|item| items.push(item));
    response.for_each_chunk(|chunk| Ok(reader.feed(chunk, on_item)?)).await?;
    let metadata = reader.finish(on_item)?;
    Ok((items, metadata.into()))
}

async fn read_protobuf_page<T>(
    response: Response,
    schema: Schema,
    decode: &impl Fn(Encoded) -> serde_json::Result<T>,
) -> Result<(Vec<T>, ListMeta), RequestError> {
    let (mut items, mut reader) = (Vec::new(), ListReader::default());
    let on_item = &mut |message: &[u8]| decode(Encoded::Protobuf(schema, message)).map(|item| items.push(item));
    response.for_each_chunk(|chunk| reader.feed(chunk, on_item).map_err(RequestError::malformed)).await?;
    let metadata = reader.finish().ok_or(PageError::NotAList)?;
    Ok((items, Schema::LIST_META.deserialize(&metadata).map_err(RequestError::malformed)?))
}

/// Gives each object that exists now to `on_item`, and returns the list's resourceVersion. `get_page` is
/// [`Client::page`], with whatever timeout and retries the caller wants.
pub async fn list_pages<T, F: Future<Output = Result<(Vec<T>, ListMeta), RequestError>>>(
    collection: &Collection,
    metadata_only: bool,
    get_page: impl Fn(Call) -> F,
    mut on_item: impl FnMut(T),
) -> Result<String, RequestError> {
    let (mut limit, mut continue_token) = (PAGE_SIZE, None::<String>);
    loop {
        let mut path = collection.query(format_args!("limit={limit}"));
        if let Some(token) = &continue_token {
            _ = write!(path, "&continue={}", escape(token));
        }
        let call = Call::new("GET", path);
        let (items, metadata) =
            match get_page(if metadata_only { call.accept(ACCEPT_METADATA_LIST) } else { call }).await {
                Ok(page) => page,
                Err(error) => {
                    limit = smaller_page(limit, &error.to_failure()).ok_or(error)?;
                    continue;
                }
            };
        items.into_iter().for_each(&mut on_item);
        match metadata.continue_token {
            None => return Ok(metadata.resource_version.unwrap_or_default()),
            next if next == continue_token => return Err(RequestError::Malformed("the list repeats a page".into())),
            next => continue_token = next,
        }
    }
}
