//! One page of a list, read as it arrives. A page of pods is megabytes, of which a few percent are kept.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::RequestError;
use crate::client::LARGEST_REPLY;

/// What a page of a list says besides its items.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PageEnd {
    /// The version of the whole list.
    pub resource_version: Option<String>,
    /// The token for the next page, if there is one.
    #[serde(rename = "continue")]
    pub resume: Option<String>,
}

/// What comes next in the JSON.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Field,
    AfterField,
    FirstItem,
    Item,
    AfterItem,
    End,
}

#[derive(Default)]
pub(super) struct PageReader {
    place: Place,
    size: usize,
    /// The start of a value whose end has not arrived.
    pending: Vec<u8>,
    /// It is tried again only at this length, so that a large object is not scanned once for each chunk.
    retry_at: usize,
    has_items: bool,
    end: Option<PageEnd>,
}

fn not_a_list() -> RequestError {
    RequestError::Malformed("the reply is not a list".into())
}

/// The value at the start of `bytes` and what follows it. `None` until something does, since a number may go on.
fn value(bytes: &[u8]) -> Result<Option<(&str, &[u8])>, RequestError> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>();
    match values.next() {
        Some(Ok(value)) => {
            Ok(Some((value.get(), bytes[values.byte_offset()..].trim_ascii_start()))
                .filter(|(_, rest)| !rest.is_empty()))
        }
        // A number that is cut short is reported as invalid, and not as incomplete.
        Some(Err(error)) if !error.is_eof() && !matches!(bytes.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E')) => {
            Err(RequestError::malformed(&error))
        }
        _ => Ok(None),
    }
}

type Each<'a> = &'a mut (dyn FnMut(&str) -> serde_json::Result<()> + Send);

impl PageReader {
    /// Gives `each` the JSON of the items that have arrived in full.
    pub(super) fn feed(&mut self, chunk: &[u8], each: Each<'_>) -> Result<(), RequestError> {
        self.size += chunk.len();
        if self.size > LARGEST_REPLY {
            return Err(RequestError::TooLarge(LARGEST_REPLY));
        }
        self.pending.extend_from_slice(chunk);
        if self.pending.len() < self.retry_at { Ok(()) } else { self.drain(each) }
    }

    /// Any JSON other than a whole list is an error, and must not pass for an empty one.
    pub(super) fn finish(mut self, each: Each<'_>) -> Result<PageEnd, RequestError> {
        self.drain(each)?;
        let mut end = self.end.filter(|_| self.place == Place::End && self.has_items).ok_or_else(not_a_list)?;
        end.resume.take_if(|token| token.is_empty());
        Ok(end)
    }

    fn drain(&mut self, each: Each<'_>) -> Result<(), RequestError> {
        let mut pending = std::mem::take(&mut self.pending);
        let mut rest = pending.trim_ascii_start();
        while let Some((place, after)) = self.step(rest, each)? {
            (self.place, rest) = (place, after.trim_ascii_start());
        }
        pending.drain(..pending.len() - rest.len());
        (self.retry_at, self.pending) = (2 * pending.len(), pending);
        Ok(())
    }

    fn step<'a>(&mut self, bytes: &'a [u8], each: Each<'_>) -> Result<Option<(Place, &'a [u8])>, RequestError> {
        let Some((first, after)) = bytes.split_first() else { return Ok(None) };
        Ok(Some(match (self.place, first) {
            (Place::Start, b'{') | (Place::AfterField, b',') => (Place::Field, after),
            (Place::AfterField, b'}') => (Place::End, after),
            (Place::FirstItem | Place::AfterItem, b']') => (Place::AfterField, after),
            (Place::AfterItem, b',') => (Place::Item, after),
            (Place::Field, b'"') => return self.field(bytes),
            (Place::FirstItem | Place::Item, _) => {
                let Some((item, rest)) = value(bytes)? else { return Ok(None) };
                each(item).map_err(|error| RequestError::malformed(&error))?;
                (Place::AfterItem, rest)
            }
            _ => return Err(not_a_list()),
        }))
    }

    fn field<'a>(&mut self, bytes: &'a [u8]) -> Result<Option<(Place, &'a [u8])>, RequestError> {
        let Some((name, rest)) = value(bytes)? else { return Ok(None) };
        let rest = rest.strip_prefix(b":").ok_or_else(not_a_list)?.trim_ascii_start();
        if let (r#""items""#, Some(items)) = (name, rest.strip_prefix(b"[")) {
            self.has_items = true;
            return Ok(Some((Place::FirstItem, items)));
        }
        let Some((json, rest)) = value(rest)? else { return Ok(None) };
        match (name, json) {
            (r#""items""#, "null") => self.has_items = true,
            (r#""items""#, _) => return Err(not_a_list()),
            (r#""metadata""#, _) => {
                self.end = serde_json::from_str(json).map_err(|error| RequestError::malformed(&error))?
            }
            _ => {}
        }
        Ok(Some((Place::AfterField, rest)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const LISTS: [&str; 3] = [
        r#"{"kind":"L","metadata":{"resourceVersion":"7","continue":"t"},"items":[{"a":"]},\"é"},{"b":[-1.5e+3]}]}"#,
        "{ \"items\" : [ {} , 12 ] , \"n\" : -10 , \"metadata\" : { \"continue\" : \"\" } }\n",
        r#"{"metadata":{},"items":null}"#,
    ];

    fn read(bytes: &[u8], size: usize) -> Option<(Vec<Value>, PageEnd)> {
        let (mut reader, mut items) = (PageReader::default(), Vec::new());
        let each = &mut |json: &str| serde_json::from_str(json).map(|item| items.push(item));
        bytes.chunks(size).try_for_each(|chunk| reader.feed(chunk, each)).ok()?;
        reader.finish(each).ok().map(|end| (items, end))
    }

    #[test]
    fn a_list_is_the_same_however_it_is_cut_and_no_part_of_one_passes() {
        for (list, count, resume) in [(LISTS[0], 2, Some("t")), (LISTS[1], 2, None), (LISTS[2], 0, None)] {
            for size in 1..list.trim().len() {
                let (items, end) = read(list.as_bytes(), size).unwrap_or_else(|| panic!("{list} by {size}"));
                assert_eq!((items.len(), end.resume.as_deref()), (count, resume));
                assert_eq!(read(&list.as_bytes()[..size], 7), None);
            }
        }
        for other in
            [r#"{"kind":"Status","metadata":{}}"#, r#"{"items":[]}"#, r#"{"metadata":{},"items":{}}"#, "[]", "{}"]
        {
            assert_eq!(read(other.as_bytes(), 5), None, "{other}");
        }
    }

    #[test]
    fn whatever_passes_has_the_items_that_serde_finds() {
        let mut passed = 0;
        crate::mangle::for_mangled(&LISTS, 20_000, |bytes| {
            let Some((items, _)) = read(bytes, 1 + bytes.len() % 11) else { return };
            // A number that is out of range fails only when it is read as one.
            assert!(serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok());
            let is_plain = bytes.windows(7).filter(|word| word == br#""items""#).count() == 1;
            if let Some(whole) = serde_json::from_slice::<Value>(bytes).ok().filter(|_| is_plain) {
                assert_eq!(items, whole["items"].as_array().cloned().unwrap_or_default());
                passed += 1;
            }
        });
        assert!(passed > 100, "{passed}");
    }
}
