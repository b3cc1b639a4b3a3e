//! What Kubernetes wraps its messages in.

use super::fields::Fields;
use super::malformed;

/// The `Content-Type` of a reply begins with this.
pub const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// It precedes each `runtime.Unknown`, which has these fields.
pub(super) const MAGIC: &[u8] = b"k8s\0";
pub(super) const TYPE_META: u64 = 1;
pub(super) const RAW: u64 = 2;

/// The message in the body of a reply.
pub fn unwrap(body: &[u8]) -> serde_json::Result<&[u8]> {
    Fields(body.strip_prefix(MAGIC).ok_or_else(|| malformed("it is not Kubernetes' protobuf"))?).find_bytes(RAW)
}

/// One event of a watch.
pub struct WatchFrame<'a> {
    /// Such as `ADDED`.
    pub r#type: &'a [u8],
    /// As the body of a reply holds it: see [`unwrap`].
    pub object: &'a [u8],
}

impl<'a> WatchFrame<'a> {
    /// Reads a frame without the length that precedes it.
    pub fn parse(frame: &'a [u8]) -> serde_json::Result<Self> {
        let event = Fields(frame);
        Ok(Self { r#type: event.find_bytes(1)?, object: Fields(event.find_bytes(2)?).find_bytes(1)? })
    }
}
