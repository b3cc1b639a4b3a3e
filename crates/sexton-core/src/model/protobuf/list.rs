//! One page of a list, read as it arrives.

use super::envelope::{MAGIC, RAW, TYPE_META};
use super::fields::Fields;
use super::malformed;

const KIND: u64 = 2;
const METADATA: u64 = 1;
const ITEMS: u64 = 2;

/// What comes next in the body.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Magic,
    BeforeList,
    /// With this many of its bytes to come.
    InList(usize),
    AfterList,
}

/// Takes the body of a reply in chunks of any size.
#[derive(Default)]
pub struct ListReader {
    state: State,
    /// The start of a field whose end has not arrived.
    pending: Vec<u8>,
    /// Whether the envelope names the kind of a list. Any message can be read as a list of nothing.
    is_list: bool,
    metadata: Option<Vec<u8>>,
}

type OnItem<'a> = &'a mut dyn FnMut(&[u8]) -> serde_json::Result<()>;

impl ListReader {
    /// Gives `on_item` the messages of the items that have arrived in full.
    pub fn feed(&mut self, chunk: &[u8], on_item: OnItem<'_>) -> serde_json::Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(chunk);
        let mut rest = pending.as_slice();
        while let Some(after) = self.step(rest, on_item)? {
            rest = after;
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
        Ok(())
    }

    /// The message of the list's `metadata`. `None` for anything but a whole list, which must not pass for an empty one.
    pub fn finish(self) -> Option<Vec<u8>> {
        self.metadata.filter(|_| self.state == State::AfterList && self.pending.is_empty())
    }

    fn step<'a>(&mut self, bytes: &'a [u8], on_item: OnItem<'_>) -> serde_json::Result<Option<&'a [u8]>> {
        let mut fields = Fields(bytes);
        match self.state {
            State::Magic if bytes.len() < MAGIC.len() => return Ok(None),
            State::Magic => {
                fields.0 = bytes.strip_prefix(MAGIC).ok_or_else(|| malformed("it is not Kubernetes' protobuf"))?;
                self.state = State::BeforeList;
            }
            State::BeforeList => match fields.header()? {
                None => return Ok(None),
                Some(header) if header.number == RAW && self.is_list => self.state = State::InList(header.length),
                Some(_) => {
                    fields = Fields(bytes);
                    let Some((number, value)) = fields.next_arrived()? else { return Ok(None) };
                    self.is_list |= number == TYPE_META && Fields(value.bytes()?).find_bytes(KIND)?.ends_with(b"List");
                }
            },
            State::InList(0) => self.state = State::AfterList,
            State::InList(left) => {
                let Some((number, value)) = fields.next_arrived()? else { return Ok(None) };
                let left = left.checked_sub(bytes.len() - fields.0.len());
                self.state = State::InList(left.ok_or_else(|| malformed("the list ends within an item"))?);
                match number {
                    METADATA => self.metadata = Some(value.bytes()?.into()),
                    ITEMS => on_item(value.bytes()?)?,
                    _ => return Err(malformed("the list has a field that may hold its items")),
                }
            }
            State::AfterList => match fields.next_arrived()? {
                None => return Ok(None),
                Some((RAW, _)) => return Err(malformed("there are two lists")),
                Some(_) => {}
            },
        }
        Ok(Some(fields.0))
    }
}
