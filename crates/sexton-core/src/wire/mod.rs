//! Requests as HTTP, and JSON as [`Object`](crate::Object)s.
//!
//! The fields that a controller needs beyond metadata are read by types in that controller's folder.

pub(crate) mod decode;
pub(crate) mod encode;
pub(crate) mod event;
pub(crate) mod page;

pub use self::decode::{ApiService, Metadata, decode_object, decode_reply};
pub use self::encode::{Http, encode_dry_run, encode_request, object_path};
pub use crate::controllers::namespace::Namespace;
pub use crate::controllers::pv_protection::Volume;
pub use crate::controllers::resource_quota::{
    DeviceClaim, DeviceClass, Pod, ResourceQuota as Quota, Service, VolumeClaim,
};
