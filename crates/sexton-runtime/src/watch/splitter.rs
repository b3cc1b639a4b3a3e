//! Splitting the body of a watch into its events. Memory is held only while an event is incomplete.

use crate::client::error::RequestError;
use crate::client::response::MAX_RESPONSE_BYTES;

/// JSON has one event on each line.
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

/// Protobuf puts its length before each event.
#[derive(Default)]
pub(super) struct FrameSplitter {
    partial: Vec<u8>,
}

impl FrameSplitter {
    /// Gives each frame that `chunk` completes to `each`.
    pub(super) fn feed(
        &mut self,
        chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        let mut joined = std::mem::take(&mut self.partial);
        let is_joined = !joined.is_empty();
        let mut rest = if !is_joined {
            chunk
        } else {
            joined.extend_from_slice(chunk);
            &joined
        };
        while let Some((length, mut after)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_RESPONSE_BYTES {
                return Err(RequestError::TooLarge(MAX_RESPONSE_BYTES));
            }
            let Some(frame) = after.split_off(..length) else { break };
            each(frame)?;
            rest = after;
        }
        // A large event that is still arriving is not copied again for each chunk.
        self.partial = if is_joined && rest.len() == joined.len() { joined } else { rest.into() };
        Ok(())
    }

    pub(super) fn is_between_frames(&self) -> bool {
        self.partial.is_empty()
    }
}
