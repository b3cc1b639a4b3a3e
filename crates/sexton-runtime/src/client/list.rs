//! Reading a collection page by page.

use std::fmt::Write;

use super::Client;
use super::call::Call;
use super::error::RequestError;
use super::page::{ListMeta, PageReader};
use super::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::collection::{Collection, escape};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// The page size that client-go uses.
const PAGE_SIZE: usize = 500;

impl Client {
    /// Sends a request for one page of a list. Only what `decode` makes of each item's JSON is held in memory.
    pub async fn page<T: Send>(
        &self,
        call: Call,
        decode: impl Fn(&str) -> serde_json::Result<T> + Sync,
    ) -> Result<(Vec<T>, ListMeta), RequestError> {
        let mut items = Vec::new();
        let each = &mut |json: &str| decode(json).map(|item| items.push(item));
        let metadata = with_timeout(REQUEST_TIMEOUT, async {
            let (mut response, mut reader) = (self.request(call).await?, PageReader::default());
            while let Some(chunk) = response.chunk().await? {
                reader.feed(&chunk, each)?;
            }
            reader.finish(each)
        })
        .await?;
        Ok((items, metadata))
    }

    /// Gives `each` every object that exists now, read in pages and not from a cache. If it fails, the list is
    /// incomplete, so an object that was not given may still exist.
    pub async fn list<T: serde::de::DeserializeOwned + Send>(
        &self,
        collection: &Collection,
        each: impl FnMut(T) + Send,
    ) -> Result<(), RequestError> {
        list_all(self, collection, false, |json| serde_json::from_str(json), each).await.map(drop)
    }
}

/// Gives each object that exists now to `on_item`, and returns the list's resourceVersion.
pub(crate) async fn list_all<T: Send>(
    client: &Client,
    collection: &Collection,
    metadata_only: bool,
    decode: fn(&str) -> serde_json::Result<T>,
    mut on_item: impl FnMut(T) + Send,
) -> Result<String, RequestError> {
    let (mut limit, mut continue_token) = (PAGE_SIZE, None::<String>);
    loop {
        let mut path = collection.query(format_args!("limit={limit}"));
        if let Some(token) = &continue_token {
            _ = write!(path, "&continue={}", escape(token));
        }
        let call = Call::new("GET", path);
        let (items, metadata) =
            match client.page(if metadata_only { call.accept(METADATA_LIST) } else { call }, decode).await {
                Err(RequestError::TooLarge(_)) if limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                outcome => outcome?,
            };
        items.into_iter().for_each(&mut on_item);
        match metadata.continue_token {
            None => return Ok(metadata.resource_version.unwrap_or_default()),
            next if next == continue_token => return Err(RequestError::Malformed("the list repeats a page".into())),
            next => continue_token = next,
        }
    }
}
