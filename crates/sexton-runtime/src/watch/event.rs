//! Parsing the body of a watch into events.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use sexton_core::internal::Encoded;
use sexton_core::internal::protobuf::{self, Schema, WatchFrame};

use super::splitter::{FrameSplitter, LineSplitter};
use crate::client::error::{RequestError, Status};

/// Reads the events of one watch, in the encoding that the server chose.
pub(super) enum EventReader {
    Json(LineSplitter),
    Protobuf(FrameSplitter, Schema),
}

impl EventReader {
    /// `protobuf` is `None` for JSON.
    pub(super) fn new(protobuf: Option<Schema>) -> Self {
        protobuf.map_or(Self::Json(LineSplitter::default()), |schema| Self::Protobuf(FrameSplitter::default(), schema))
    }

    /// Gives each event that `chunk` completes to `each`. An ERROR event is an error.
    pub(super) fn feed<T>(
        &mut self,
        chunk: &[u8],
        decode: impl Fn(Encoded) -> serde_json::Result<T>,
        mut each: impl FnMut(WatchEvent<T>) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        match self {
            Self::Json(lines) => lines.feed(chunk, |line| each(parse_line(line, &decode)?)),
            Self::Protobuf(frames, schema) => frames.feed(chunk, |frame| each(parse_frame(frame, *schema, &decode)?)),
        }
    }

    pub(super) fn is_between_events(&self) -> bool {
        match self {
            Self::Json(lines) => lines.is_between_lines(),
            Self::Protobuf(frames, _) => frames.is_between_frames(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum WatchEvent<T> {
    Applied(T),
    Deleted(T),
    Bookmark { resource_version: String, ends_initial_events: bool },
}

#[derive(Deserialize)]
struct Envelope<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: BookmarkMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BookmarkMeta {
    resource_version: String,
    annotations: Option<BTreeMap<String, String>>,
}

fn parse_line<T>(
    line: &[u8],
    decode: impl Fn(Encoded) -> serde_json::Result<T>,
) -> Result<WatchEvent<T>, RequestError> {
    // kube-apiserver always puts the type first, which spares the most frequent events a second pass.
    if line.starts_with(br#"{"type":"MODIFIED","#) || line.starts_with(br#"{"type":"ADDED","#) {
        return decode(Encoded::JsonEvent(line)).map(WatchEvent::Applied).map_err(RequestError::malformed);
    }
    match serde_json::from_slice(line).map_err(RequestError::malformed)? {
        Envelope { r#type: "ERROR", object } => Err(Status::parse(None, None, object.get().as_bytes())),
        Envelope { r#type, object } => event(r#type.as_bytes(), Encoded::Json(object.get()), decode),
    }
}

fn parse_frame<T>(
    frame: &[u8],
    schema: Schema,
    decode: impl Fn(Encoded) -> serde_json::Result<T>,
) -> Result<WatchEvent<T>, RequestError> {
    match WatchFrame::parse(frame).map_err(RequestError::malformed)? {
        WatchFrame { r#type: b"ERROR", object } => Err(Status::parse(None, None, object)),
        WatchFrame { r#type, object } => {
            event(r#type, Encoded::Protobuf(schema, protobuf::unwrap(object).map_err(RequestError::malformed)?), decode)
        }
    }
}

fn event<T>(
    r#type: &[u8],
    object: Encoded,
    decode: impl Fn(Encoded) -> serde_json::Result<T>,
) -> Result<WatchEvent<T>, RequestError> {
    let event = match r#type {
        b"ADDED" | b"MODIFIED" => decode(object).map(WatchEvent::Applied),
        b"DELETED" => decode(object).map(WatchEvent::Deleted),
        b"BOOKMARK" => object.deserialize().map(|Bookmark { metadata }| WatchEvent::Bookmark {
            resource_version: metadata.resource_version,
            ends_initial_events: metadata.annotations.is_some_and(|all| all.contains_key("k8s.io/initial-events-end")),
        }),
        _ => return Err(RequestError::Malformed("the watch sent an event of an unknown type".into())),
    };
    event.map_err(RequestError::malformed)
}

#[cfg(test)]
mod tests {
    use sexton_sim::protobuf::{bytes, envelope, frame, number};

    use super::*;
    use crate::client::response::MAX_RESPONSE_BYTES;

    const LINES: &str = concat!(
        r#"{"type":"ADDED","object":{"metadata":{"name":"a"}}}"#,
        "\n\r\n",
        r#"{"object": {"metadata": {"name": "é"}}, "type": "DELETED"}"#,
        "\r\n",
        r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"9","annotations":{"k8s.io/initial-events-end":"true"}}}}"#,
        "\n",
        r#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}"#,
        "\n",
    );

    /// The same events in both encodings.
    fn streams() -> [(Option<Schema>, Vec<u8>); 2] {
        let object = |metadata: &[Vec<u8>]| envelope("Pod", bytes(1, metadata.concat()));
        let end = bytes(12, [bytes(1, "k8s.io/initial-events-end"), bytes(2, "true")].concat());
        let frames = [
            frame("ADDED", object(&[bytes(1, "a")])),
            frame("DELETED", object(&[bytes(1, "é")])),
            frame("BOOKMARK", object(&[bytes(1, ""), bytes(6, "9"), end])),
            frame("ERROR", envelope("Status", [bytes(3, "too old"), number(6, 410)].concat())),
        ];
        [(None, LINES.into()), (Some(Schema::METADATA), frames.concat())]
    }

    fn read<'a>(
        protobuf: Option<Schema>,
        chunks: impl IntoIterator<Item = &'a [u8]>,
    ) -> (Vec<WatchEvent<String>>, Result<(), RequestError>) {
        let name =
            |object: Encoded| object.deserialize().map(|all: serde_json::Value| all["metadata"]["name"].to_string());
        let (mut reader, mut events) = (EventReader::new(protobuf), Vec::new());
        let mut keep = |event| {
            events.push(event);
            Ok(())
        };
        let outcome = chunks.into_iter().try_for_each(|chunk| reader.feed(chunk, name, &mut keep));
        (events, outcome)
    }

    #[test]
    fn events_are_the_same_however_the_stream_is_encoded_and_cut() {
        let bookmark = WatchEvent::Bookmark { resource_version: "9".into(), ends_initial_events: true };
        let expected = [WatchEvent::Applied("\"a\"".into()), WatchEvent::Deleted("\"é\"".into()), bookmark];
        for (protobuf, stream) in streams() {
            for size in 1..stream.len() {
                let (events, outcome) = read(protobuf, stream.chunks(size));
                assert_eq!(
                    (events.as_slice(), outcome),
                    (expected.as_slice(), Err(RequestError::refused(410, "too old")))
                );
            }
        }
    }

    #[test]
    fn an_endless_event_is_refused() {
        let chunk = vec![b'x'; 1 << 20];
        for (protobuf, _) in streams() {
            let (_, outcome) = read(protobuf, std::iter::repeat(chunk.as_slice()));
            assert_eq!(outcome, Err(RequestError::TooLarge(MAX_RESPONSE_BYTES)));
        }
    }

    #[test]
    fn any_bytes_give_the_same_events_however_they_are_cut() {
        for (protobuf, stream) in streams() {
            let mut events = 0;
            sexton_sim::for_mangled(&[stream], 10_000, |bytes| {
                let whole = read(protobuf, [bytes]);
                assert_eq!(read(protobuf, bytes.chunks(1 + bytes.len() % 23)), whole);
                let lines = bytes.iter().filter(|byte| **byte == b'\n').count();
                assert!(protobuf.is_some() || whole.0.len() <= lines);
                events += whole.0.len();
            });
            assert!(events > 1_000, "{events}");
        }
    }
}
