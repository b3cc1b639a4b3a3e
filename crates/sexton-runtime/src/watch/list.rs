//! Reading a collection page by page.

use std::fmt::Write;

use super::escape;
use super::page::{PageEnd, PageReader};
use crate::client::within_timeout;
use crate::{Call, Client, Collection, RequestError};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// The page size that client-go uses.
const PAGE_SIZE: usize = 500;

impl Client {
    /// Sends a request for one page of a list. Only what `decode` makes of each item's JSON is held in memory.
    pub async fn page<T: Send>(
        &self,
        call: Call,
        decode: impl Fn(&str) -> serde_json::Result<T> + Sync,
    ) -> Result<(Vec<T>, PageEnd), RequestError> {
        let mut items = Vec::new();
        let each = &mut |json: &str| decode(json).map(|item| items.push(item));
        let end = within_timeout(async {
            let (mut response, mut reader) = (self.request(call).await?, PageReader::default());
            while let Some(chunk) = response.chunk().await? {
                reader.feed(&chunk, each)?;
            }
            reader.finish(each)
        })
        .await?;
        Ok((items, end))
    }

    /// Gives `each` every object that exists now, read in pages and past any cache. Unless it succeeds, what it gave
    /// proves no absence.
    pub async fn list<T: serde::de::DeserializeOwned + Send>(
        &self,
        collection: &Collection,
        each: impl FnMut(T) + Send,
    ) -> Result<(), RequestError> {
        list_all(self, collection, false, |json| serde_json::from_str(json), each).await.map(drop)
    }
}

/// Gives each object that exists now to `keep`, and returns the list's resourceVersion.
pub(crate) async fn list_all<T: Send>(
    client: &Client,
    collection: &Collection,
    metadata_only: bool,
    decode: fn(&str) -> serde_json::Result<T>,
    mut keep: impl FnMut(T) + Send,
) -> Result<String, RequestError> {
    let (mut limit, mut resume) = (PAGE_SIZE, None::<String>);
    loop {
        let mut path = collection.query(format_args!("limit={limit}"));
        if let Some(token) = &resume {
            _ = write!(path, "&continue={}", escape(token));
        }
        let call = Call::new("GET", path);
        let (items, end) =
            match client.page(if metadata_only { call.accept(METADATA_LIST) } else { call }, decode).await {
                Err(RequestError::TooLarge(_)) if limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                outcome => outcome?,
            };
        items.into_iter().for_each(&mut keep);
        match end.resume {
            None => return Ok(end.resource_version.unwrap_or_default()),
            next if next == resume => return Err(RequestError::Malformed("the list repeats a page".into())),
            next => resume = next,
        }
    }
}
