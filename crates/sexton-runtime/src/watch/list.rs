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
    /// Sends a request for one page of a list, and gives `each` the JSON of each item as it arrives.
    pub async fn page(
        &self,
        call: Call,
        mut each: impl FnMut(&str) -> serde_json::Result<()> + Send,
    ) -> Result<PageEnd, RequestError> {
        within_timeout(async {
            let (mut response, mut reader) = (self.request(call).await?, PageReader::default());
            while let Some(chunk) = response.chunk().await? {
                reader.feed(&chunk, &mut each)?;
            }
            reader.finish(&mut each)
        })
        .await
    }

    /// Gives `each` every object that exists now, read in pages and past any cache. Unless it succeeds, what it gave
    /// proves no absence.
    pub async fn list<T: serde::de::DeserializeOwned>(
        &self,
        collection: &Collection,
        mut each: impl FnMut(T) + Send,
    ) -> Result<(), RequestError> {
        list_all(self, collection, false, |json| serde_json::from_str(json).map(&mut each)).await.map(drop)
    }
}

/// Gives the JSON of each object that exists now to `each`, and returns the list's resourceVersion.
pub(crate) async fn list_all(
    client: &Client,
    collection: &Collection,
    metadata_only: bool,
    mut each: impl FnMut(&str) -> serde_json::Result<()> + Send,
) -> Result<String, RequestError> {
    let mut resume = None::<String>;
    loop {
        let mut path = collection.query(format_args!("limit={PAGE_SIZE}"));
        if let Some(token) = &resume {
            _ = write!(path, "&continue={}", escape(token));
        }
        let call = Call::new("GET", path);
        let end = client.page(if metadata_only { call.accept(METADATA_LIST) } else { call }, &mut each).await?;
        match end.resume {
            None => return Ok(end.resource_version.unwrap_or_default()),
            next if next == resume => return Err(RequestError::Malformed("the list repeats a page".into())),
            next => resume = next,
        }
    }
}
