//! The JSON from which an [`Object`] is read.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::model::object::Object;

/// The JSON of one object.
#[derive(Clone, Copy)]
pub enum Json<'a> {
    /// On its own, as an item of a list.
    Object(&'a str),
    /// Within a watch event, which is then read in the same pass.
    Event(&'a [u8]),
}

/// Reads an object in one [`Shape`](crate::Shape).
pub(crate) type Decoder = fn(Json) -> serde_json::Result<Object>;

/// The decoder for a type that holds the fields of one shape.
pub(crate) fn decode<W: DeserializeOwned + Into<Object>>(json: Json) -> serde_json::Result<Object> {
    #[derive(Deserialize)]
    struct Envelope<W> {
        object: W,
    }

    match json {
        Json::Object(text) => serde_json::from_str::<W>(text).map(Into::into),
        Json::Event(line) => serde_json::from_slice::<Envelope<W>>(line).map(|event| event.object.into()),
    }
}
