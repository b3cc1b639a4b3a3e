//! Splitting a message into its fields.

use super::malformed;

const MAX_VARINT_BYTES: usize = 10;

/// A field's value. Kubernetes uses no other wire type for anything that is read.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub(super) fn number(self) -> serde_json::Result<u64> {
        if let Self::Number(number) = self { Ok(number) } else { Err(malformed("a field is not a number")) }
    }

    pub(super) fn bytes(self) -> serde_json::Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(malformed("a field is not a string or a message")) }
    }
}

/// What precedes a field's bytes.
pub(super) struct Header {
    pub(super) number: u64,
    /// The value of a field that has no bytes.
    varint: Option<u64>,
    pub(super) length: usize,
}

/// The fields that are still to be read.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    /// `None` if the input ends first, here and below. The position is then of no more use.
    fn varint(&mut self) -> serde_json::Result<Option<u64>> {
        let mut value = 0;
        for (position, byte) in self.0.iter().enumerate() {
            if position == MAX_VARINT_BYTES {
                return Err(malformed("a number is too long"));
            }
            value |= u64::from(byte & 0x7f) << (7 * position);
            if byte & 0x80 == 0 {
                self.0 = &self.0[position + 1..];
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub(super) fn header(&mut self) -> serde_json::Result<Option<Header>> {
        let Some(tag) = self.varint()? else { return Ok(None) };
        let sized =
            |length: u64| Header { number: tag >> 3, varint: None, length: length.try_into().unwrap_or(usize::MAX) };
        Ok(match tag & 7 {
            0 => self.varint()?.map(|value| Header { varint: Some(value), ..sized(0) }),
            1 => Some(sized(8)),
            2 => self.varint()?.map(sized),
            5 => Some(sized(4)),
            _ => return Err(malformed("a field has an unknown wire type")),
        })
    }

    /// The next field's number and value, if it has arrived in full.
    pub(super) fn next_arrived(&mut self) -> serde_json::Result<Option<(u64, Value<'a>)>> {
        let Some(Header { number, varint, length }) = self.header()? else { return Ok(None) };
        Ok(self.0.split_off(..length).map(|bytes| (number, varint.map_or(Value::Bytes(bytes), Value::Number))))
    }

    /// The next field of a whole message.
    pub(super) fn next(&mut self) -> serde_json::Result<Option<(u64, Value<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        self.next_arrived()?.ok_or_else(|| malformed("a message ends within a field")).map(Some)
    }

    /// The next field, if it has this number.
    pub(super) fn next_if(&mut self, wanted: u64) -> serde_json::Result<Option<Value<'a>>> {
        let mut ahead = *self;
        let value = ahead.next()?.filter(|(number, _)| *number == wanted);
        Ok(value.map(|(_, value)| value).inspect(|_| *self = ahead))
    }

    /// The last field with this number.
    pub(super) fn find(mut self, wanted: u64) -> serde_json::Result<Option<Value<'a>>> {
        let mut found = None;
        while let Some((number, value)) = self.next()? {
            found = if number == wanted { Some(value) } else { found };
        }
        Ok(found)
    }

    /// The same for a string or a message, which is empty if it is missing.
    pub(super) fn find_bytes(self, wanted: u64) -> serde_json::Result<&'a [u8]> {
        self.find(wanted)?.map_or(Ok(&[]), Value::bytes)
    }
}
