//! Reading a collection page by page.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::escape;
use crate::{Call, Client, Collection, RequestError};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// The page size that client-go uses.
const PAGE_SIZE: usize = 500;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    /// May be null, but must be there: any other JSON must not pass for an empty list.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

/// Gives the JSON of each object that exists now to `each`, and returns the list's resourceVersion.
pub(crate) async fn list_all(
    client: &Client,
    collection: &Collection,
    metadata_only: bool,
    mut each: impl FnMut(&str) -> serde_json::Result<()>,
) -> Result<String, RequestError> {
    let (mut limit, mut resume) = (PAGE_SIZE, None::<String>);
    loop {
        let mut path = collection.query(format_args!("limit={limit}"));
        if let Some(token) = &resume {
            _ = write!(path, "&continue={}", escape(token));
        }
        let call = Call::new("GET", path);
        let body = match client.send(if metadata_only { call.accept(METADATA_LIST) } else { call }).await {
            Err(RequestError::TooLarge(_)) if limit > 1 => {
                limit = limit.div_ceil(8);
                continue;
            }
            outcome => outcome?,
        };
        let malformed = |error| RequestError::malformed(&error);
        let Page { metadata, items } = serde_json::from_slice(&body).map_err(malformed)?;
        items.into_iter().flatten().try_for_each(|item| each(item.get())).map_err(malformed)?;
        match metadata.r#continue.filter(|token| !token.is_empty()) {
            None => return Ok(metadata.resource_version.unwrap_or_default()),
            next if next == resume => return Err(RequestError::Malformed("the list repeats a page".into())),
            next => resume = next,
        }
    }
}
