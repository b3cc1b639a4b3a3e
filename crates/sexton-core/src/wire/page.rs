//! One page of a list, read as it arrives. A page of pods is megabytes, of which a few percent are kept.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The `metadata` of one page.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMeta {
    /// The version of the whole list.
    pub resource_version: Option<String>,
    r#continue: Option<String>,
}

impl PageMeta {
    /// The token for the next page, if there is one.
    pub fn continue_token(&self) -> Option<String> {
        self.r#continue.clone().filter(|token| !token.is_empty())
    }
}

/// Why a reply is no page.
#[derive(Debug)]
pub enum PageError {
    /// It is JSON, or the start of some, but no whole list.
    NotAList,
    /// It is no JSON, or an item has the wrong shape. The error may quote a value.
    Json(serde_json::Error),
}

/// What comes next in the JSON.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Field,
    AfterField,
    FirstItem,
    Item,
    AfterItem,
    End,
}

/// Takes the body of a reply in chunks of any size.
#[derive(Default)]
pub struct PageReader {
    state: State,
    /// The start of a value whose end has not arrived.
    pending: Vec<u8>,
    /// Parsing is tried again only at this length, so that a large object is not scanned once for each chunk.
    retry_at: usize,
    has_items: bool,
    metadata: Option<PageMeta>,
}

/// The value at the start of `bytes` and what follows it. `None` until something does, since a number may go on.
fn value(bytes: &[u8]) -> Result<Option<(&str, &[u8])>, PageError> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>();
    match values.next() {
        Some(Ok(value)) => {
            Ok(Some((value.get(), bytes[values.byte_offset()..].trim_ascii_start()))
                .filter(|(_, rest)| !rest.is_empty()))
        }
        // A number that is cut short is reported as invalid, and not as incomplete.
        Some(Err(error)) if !error.is_eof() && !matches!(bytes.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E')) => {
            Err(PageError::Json(error))
        }
        _ => Ok(None),
    }
}

type OnItem<'a> = &'a mut (dyn FnMut(&str) -> serde_json::Result<()> + Send);

impl PageReader {
    /// Reads a body that has arrived in full.
    pub fn read(body: &[u8], on_item: OnItem<'_>) -> Result<PageMeta, PageError> {
        Self { pending: body.to_vec(), ..Self::default() }.finish(on_item)
    }

    /// Gives `on_item` the JSON of the items that have arrived in full.
    pub fn feed(&mut self, chunk: &[u8], on_item: OnItem<'_>) -> Result<(), PageError> {
        self.pending.extend_from_slice(chunk);
        if self.pending.len() < self.retry_at { Ok(()) } else { self.drain(on_item) }
    }

    /// Any JSON other than a whole list is an error, and must not pass for an empty one.
    pub fn finish(mut self, on_item: OnItem<'_>) -> Result<PageMeta, PageError> {
        self.drain(on_item)?;
        self.metadata.filter(|_| self.state == State::End && self.has_items).ok_or(PageError::NotAList)
    }

    fn drain(&mut self, on_item: OnItem<'_>) -> Result<(), PageError> {
        let mut pending = std::mem::take(&mut self.pending);
        let mut rest = pending.trim_ascii_start();
        while let Some((state, after)) = self.step(rest, on_item)? {
            (self.state, rest) = (state, after.trim_ascii_start());
        }
        pending.drain(..pending.len() - rest.len());
        (self.retry_at, self.pending) = (2 * pending.len(), pending);
        Ok(())
    }

    fn step<'a>(&mut self, bytes: &'a [u8], on_item: OnItem<'_>) -> Result<Option<(State, &'a [u8])>, PageError> {
        let Some((first, after)) = bytes.split_first() else { return Ok(None) };
        Ok(Some(match (self.state, first) {
            (State::Start, b'{') | (State::AfterField, b',') => (State::Field, after),
            (State::AfterField, b'}') => (State::End, after),
            (State::FirstItem | State::AfterItem, b']') => (State::AfterField, after),
            (State::AfterItem, b',') => (State::Item, after),
            (State::Field, b'"') => return self.field(bytes),
            (State::FirstItem | State::Item, _) => {
                let Some((item, rest)) = value(bytes)? else { return Ok(None) };
                on_item(item).map_err(PageError::Json)?;
                (State::AfterItem, rest)
            }
            _ => return Err(PageError::NotAList),
        }))
    }

    fn field<'a>(&mut self, bytes: &'a [u8]) -> Result<Option<(State, &'a [u8])>, PageError> {
        let Some((name, rest)) = value(bytes)? else { return Ok(None) };
        let rest = rest.strip_prefix(b":").ok_or(PageError::NotAList)?.trim_ascii_start();
        if let (r#""items""#, Some(items)) = (name, rest.strip_prefix(b"[")) {
            self.has_items = true;
            return Ok(Some((State::FirstItem, items)));
        }
        let Some((json, rest)) = value(rest)? else { return Ok(None) };
        match (name, json) {
            (r#""items""#, "null") => self.has_items = true,
            (r#""items""#, _) => return Err(PageError::NotAList),
            (r#""metadata""#, _) => self.metadata = serde_json::from_str(json).map_err(PageError::Json)?,
            _ => {}
        }
        Ok(Some((State::AfterField, rest)))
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

    fn read(bytes: &[u8], size: usize) -> Option<(Vec<Value>, PageMeta)> {
        let (mut reader, mut items) = (PageReader::default(), Vec::new());
        let on_item = &mut |json: &str| serde_json::from_str(json).map(|item| items.push(item));
        bytes.chunks(size).try_for_each(|chunk| reader.feed(chunk, on_item)).ok()?;
        reader.finish(on_item).ok().map(|metadata| (items, metadata))
    }

    #[test]
    fn a_list_is_the_same_however_it_is_cut_and_no_part_of_one_passes() {
        for (list, count, continue_token) in [(LISTS[0], 2, Some("t")), (LISTS[1], 2, None), (LISTS[2], 0, None)] {
            for size in 1..list.trim().len() {
                let (items, metadata) = read(list.as_bytes(), size).unwrap_or_else(|| panic!("{list} by {size}"));
                assert_eq!((items.len(), metadata.continue_token().as_deref()), (count, continue_token));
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
        sexton_sim::for_mangled(&LISTS, 20_000, |bytes| {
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
