//! Parsing the body of a watch into events.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::client::error::{RequestError, Status};
use crate::client::response::MAX_RESPONSE_BYTES;

/// Splits a stream into lines, holding on to memory only while a line is incomplete.
#[derive(Default)]
pub(super) struct LineSplitter {
    partial: Vec<u8>,
}

impl LineSplitter {
    /// Gives each line that `chunk` completes to `each`.
    pub(super) fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let mut joined = std::mem::take(&mut self.partial);
            let line = if joined.is_empty() {
                &chunk[..end]
            } else {
                joined.extend_from_slice(&chunk[..end]);
                &joined
            };
            if !line.trim_ascii().is_empty() {
                each(line)?;
            }
            chunk = &chunk[end + 1..];
        }
        if self.partial.len() + chunk.len() > MAX_RESPONSE_BYTES {
            return Err(RequestError::TooLarge(MAX_RESPONSE_BYTES));
        }
        self.partial.extend_from_slice(chunk);
        Ok(())
    }

    pub(super) fn is_between_lines(&self) -> bool {
        self.partial.trim_ascii().is_empty()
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

/// Reads one line. An ERROR event is an error.
pub(super) fn parse<T>(
    line: &[u8],
    record: impl Fn(&[u8]) -> serde_json::Result<T>,
) -> Result<WatchEvent<T>, RequestError> {
    let malformed = RequestError::malformed;
    // kube-apiserver always puts the type first, which spares the most frequent events a second pass.
    if line.starts_with(br#"{"type":"MODIFIED","#) || line.starts_with(br#"{"type":"ADDED","#) {
        return record(line).map(WatchEvent::Applied).map_err(malformed);
    }
    let envelope: Envelope = serde_json::from_slice(line).map_err(malformed)?;
    match envelope.r#type {
        "ADDED" | "MODIFIED" => record(line).map(WatchEvent::Applied).map_err(malformed),
        "DELETED" => record(line).map(WatchEvent::Deleted).map_err(malformed),
        "BOOKMARK" => {
            let Bookmark { metadata } = serde_json::from_str(envelope.object.get()).map_err(malformed)?;
            let ends_initial_events =
                metadata.annotations.is_some_and(|all| all.contains_key("k8s.io/initial-events-end"));
            Ok(WatchEvent::Bookmark { resource_version: metadata.resource_version, ends_initial_events })
        }
        "ERROR" => Err(Status::parse(None, None, envelope.object.get().as_bytes())),
        _ => Err(RequestError::Malformed("the watch sent an event of an unknown type".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = concat!(
        r#"{"type":"ADDED","object":{"metadata":{"name":"a"}}}"#,
        "\n\r\n",
        r#"{"object": {"metadata": {"name": "é"}}, "type": "DELETED"}"#,
        "\r\n",
        r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"9","annotations":{"k8s.io/initial-events-end":"true"}}}}"#,
        "\n",
        r#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}"#,
        "\n",
    );

    fn name(line: &[u8]) -> serde_json::Result<String> {
        serde_json::from_slice(line).map(|event: serde_json::Value| event["object"]["metadata"]["name"].to_string())
    }

    fn read<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<WatchEvent<String>>, Result<(), RequestError>) {
        let (mut lines, mut events) = (LineSplitter::default(), Vec::new());
        let mut feed = |chunk| lines.feed(chunk, |line| parse(line, name).map(|event| events.push(event)));
        let outcome = chunks.into_iter().try_for_each(&mut feed);
        (events, outcome)
    }

    #[test]
    fn events_are_the_same_however_the_stream_is_cut() {
        let bookmark = WatchEvent::Bookmark { resource_version: "9".into(), ends_initial_events: true };
        let expected = [WatchEvent::Applied("\"a\"".into()), WatchEvent::Deleted("\"é\"".into()), bookmark];
        for size in 1..STREAM.len() {
            let (events, outcome) = read(STREAM.as_bytes().chunks(size));
            assert_eq!((events.as_slice(), outcome.unwrap_err().code()), (expected.as_slice(), Some(410)));
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let chunk = vec![b'x'; 1 << 20];
        assert_eq!(read(std::iter::repeat(chunk.as_slice())).1, Err(RequestError::TooLarge(MAX_RESPONSE_BYTES)));
    }

    #[test]
    fn any_bytes_give_the_same_events_however_they_are_cut() {
        let mut events = 0;
        sexton_sim::for_mangled(&[STREAM], 10_000, |bytes| {
            let whole = read([bytes]);
            assert_eq!(read(bytes.chunks(1 + bytes.len() % 23)), whole);
            assert!(whole.0.len() <= bytes.iter().filter(|byte| **byte == b'\n').count());
            events += whole.0.len();
        });
        assert!(events > 1_000, "{events}");
    }
}
