//! The JSON or protobuf from which an [`Object`] is read.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::model::object::Object;
use crate::model::protobuf::Schema;

/// One object, as the server sent it.
#[derive(Clone, Copy)]
pub enum Encoded<'a> {
    /// JSON on its own, as an item of a list.
    Json(&'a str),
    /// JSON within a watch event, which is then read in the same pass.
    JsonEvent(&'a [u8]),
    /// A message without its envelope.
    Protobuf(Schema, &'a [u8]),
}

impl Encoded<'_> {
    /// Reads it into a type that names its fields as the JSON does.
    pub fn deserialize<W: DeserializeOwned>(self) -> serde_json::Result<W> {
        #[derive(Deserialize)]
        struct Event<W> {
            object: W,
        }

        match self {
            Self::Json(text) => serde_json::from_str(text),
            Self::JsonEvent(line) => serde_json::from_slice(line).map(|event: Event<W>| event.object),
            Self::Protobuf(schema, message) => schema.deserialize(message),
        }
    }
}

/// Reads an object in one [`Shape`](crate::Shape).
pub(crate) type Decoder = fn(Encoded) -> serde_json::Result<Object>;

/// The decoder for a type that holds the fields of one shape.
pub(crate) fn decode<W: DeserializeOwned + Into<Object>>(encoded: Encoded) -> serde_json::Result<Object> {
    encoded.deserialize::<W>().map(Into::into)
}
