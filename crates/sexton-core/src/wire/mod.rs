//! Requests as HTTP, and JSON as [`Object`](crate::Object)s.

mod claims;
mod decode;
mod encode;
mod pod;
mod status;
mod volumes;

pub use claims::{DeviceClaim, DeviceClass, Service, VolumeClaim};
pub use decode::{ApiService, Metadata, decode_object, decode_reply};
pub use encode::{Http, encode_dry_run, encode_request, object_path};
pub use pod::Pod;
pub use status::{Namespace, Quota};
pub use volumes::Volume;

/// Reads a string through `parse` without keeping it.
pub(crate) fn parse_str<'de, D: serde::Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    struct Visitor<F>(F);

    impl<T, F: FnOnce(&str) -> Option<T>> serde::de::Visitor<'_> for Visitor<F> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            (self.0)(text).ok_or_else(|| E::custom(format_args!("cannot read {text:?}")))
        }
    }

    deserializer.deserialize_str(Visitor(parse))
}
