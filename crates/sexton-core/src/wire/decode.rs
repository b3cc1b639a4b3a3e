//! Reading objects. Fields that no decision needs are skipped without being stored.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use crate::{Detail, Failure, Name, Object, OwnerRef, Reply, Request, Shape, Time, Uid, WatchEvent};

/// `A` is what is read of the annotations.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ObjectMeta<A = IgnoredAny> {
    name: Name,
    namespace: Option<Name>,
    uid: Option<Uid>,
    resource_version: Option<Name>,
    owner_references: Option<Box<[OwnerRef]>>,
    finalizers: Option<Box<[Name]>>,
    deletion_timestamp: Option<Name>,
    deletion_grace_period_seconds: Option<i64>,
    creation_timestamp: Option<Seconds>,
    managed_fields: Option<Vec<ManagedFields>>,
    pub(super) annotations: Option<A>,
}

#[derive(Deserialize)]
struct ManagedFields {
    time: Option<Seconds>,
}

/// Zero for a time that cannot be read.
#[derive(Clone, Copy)]
struct Seconds(u32);

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = |text: &str| u32::try_from(text.parse::<jiff::Timestamp>().ok()?.as_second()).ok();
        super::parse_str(deserializer, |text| Some(Self(seconds(text).unwrap_or(0))))
    }
}

impl<A> ObjectMeta<A> {
    /// An unreadable time still says that the object is being deleted.
    fn deleted_at(&self) -> Option<Time> {
        self.deletion_timestamp
            .as_ref()
            .map(|text| Time::from_seconds(text.parse().map_or(0, jiff::Timestamp::as_second)))
    }

    /// The deletionTimestamp includes the grace period already, but quota admission allows for it once more.
    pub(super) fn outlives_grace_at(&self) -> Option<Time> {
        Some(self.deleted_at()? + Duration::from_secs(self.deletion_grace_period_seconds?.try_into().unwrap_or(0)))
    }

    /// When a field manager last wrote it; zero if none is tracked.
    fn managed_at(&self) -> u32 {
        self.managed_fields.iter().flatten().filter_map(|entry| Some(entry.time?.0)).max().unwrap_or(0)
    }

    pub(super) fn with(self, detail: Option<Detail>) -> Object {
        let deleted_at = self.deleted_at();
        let managed_at = self.managed_at();
        let written_at = managed_at.max(self.creation_timestamp.map_or(0, |time| time.0));
        Object {
            uid: self.uid.unwrap_or_default(),
            namespace: self.namespace.unwrap_or_default(),
            name: self.name,
            resource_version: self.resource_version.unwrap_or_default(),
            owners: self.owner_references.unwrap_or_default(),
            finalizers: self.finalizers.unwrap_or_default(),
            deleted_at,
            in_grace: deleted_at.is_some() && self.deletion_grace_period_seconds > Some(0),
            written_at,
            is_undated: managed_at == 0,
            pins_content: false,
            detail: detail.map(Box::new),
        }
    }
}

/// An object of any kind, for [`Shape::Metadata`].
#[derive(Deserialize)]
pub struct Metadata {
    metadata: ObjectMeta,
}

impl From<Metadata> for Object {
    fn from(wire: Metadata) -> Self {
        wire.metadata.with(None)
    }
}

/// An object for [`Shape::ApiService`].
#[derive(Deserialize)]
pub struct ApiService {
    metadata: ObjectMeta,
    spec: ApiServiceSpec,
}

#[derive(Deserialize)]
struct ApiServiceSpec {
    service: Option<IgnoredAny>,
}

impl From<ApiService> for Object {
    fn from(wire: ApiService) -> Self {
        wire.metadata.with(Some(Detail::ApiService { local: wire.spec.service.is_none() }))
    }
}

/// Reads the body of a successful reply to `request`. A body that makes no sense is a failure.
pub fn decode_reply(request: &Request, body: &[u8]) -> Reply {
    let decoded = match request {
        Request::Get { .. } => {
            serde_json::from_slice::<Metadata>(body).map(|wire| Reply::Object(Arc::new(wire.into())))
        }
        Request::List { shape, .. } => page(*shape, body),
        Request::ListOne { .. } => page(Shape::Metadata, body),
        Request::NextEvent { .. } => first_event(body),
        Request::Replay { shape, count, .. } => replay(*shape, *count, body),
        Request::Discover { .. } | Request::Write { .. } | Request::Create { .. } | Request::Warn(_) => Ok(Reply::Done),
    };
    decoded.unwrap_or_else(|error| Reply::Failed(Failure::refused(502, format!("the reply is malformed: {error}"))))
}

/// Reads one item of a list.
pub fn decode_object(shape: Shape, json: &str) -> serde_json::Result<Arc<Object>> {
    fn read<W: DeserializeOwned + Into<Object>>(json: &str) -> serde_json::Result<Arc<Object>> {
        serde_json::from_str(json).map(|wire: W| Arc::new(wire.into()))
    }

    match shape {
        Shape::Metadata => read::<Metadata>(json),
        Shape::ApiService => read::<ApiService>(json),
        Shape::Namespace => read::<super::Namespace>(json),
        Shape::Quota => read::<super::Quota>(json),
        Shape::Pod => read::<super::Pod>(json),
        Shape::Service => read::<super::Service>(json),
        Shape::VolumeClaim => read::<super::VolumeClaim>(json),
        Shape::DeviceClaim => read::<super::DeviceClaim>(json),
        Shape::DeviceClass => read::<super::DeviceClass>(json),
        Shape::Volume => read::<super::Volume>(json),
        Shape::Mounts => read::<super::volumes::Mounts>(json),
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: Name,
    #[serde(borrow)]
    object: &'a RawValue,
}

fn events(body: &[u8]) -> impl Iterator<Item = serde_json::Result<Event<'_>>> {
    serde_json::Deserializer::from_slice(body).into_iter()
}

fn expired() -> Reply {
    Reply::Failed(Failure::refused(410, "the watch cannot start from there"))
}

/// The body may end in the middle of a later event.
fn replay(shape: Shape, count: usize, body: &[u8]) -> serde_json::Result<Reply> {
    let mut replayed = Vec::new();
    for event in events(body).take(count) {
        let Event { r#type, object } = event?;
        replayed.push(match r#type.as_str() {
            "ERROR" => return Ok(expired()),
            "DELETED" => WatchEvent::Deleted(decode_object(shape, object.get())?),
            _ => WatchEvent::Applied(decode_object(shape, object.get())?),
        });
    }
    Ok(Reply::Events(replayed))
}

fn first_event(body: &[u8]) -> serde_json::Result<Reply> {
    #[derive(Deserialize)]
    struct Bookmark {
        metadata: ListMeta,
    }

    let (objects, version) = match events(body).next().transpose()? {
        None => (Vec::new(), None),
        Some(Event { r#type, object }) => match r#type.as_str() {
            "BOOKMARK" => (Vec::new(), serde_json::from_str::<Bookmark>(object.get())?.metadata.resource_version),
            "ERROR" => return Ok(expired()),
            _ => (vec![decode_object(Shape::Metadata, object.get())?], None),
        },
    };
    Ok(Reply::Page { objects, resume: None, version })
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    r#continue: Option<String>,
    resource_version: Option<Name>,
}

fn page(shape: Shape, body: &[u8]) -> serde_json::Result<Reply> {
    #[derive(Deserialize)]
    struct List<'a> {
        metadata: Option<ListMeta>,
        /// May be null, but must be there: any other JSON must not pass for an empty list.
        #[serde(borrow, deserialize_with = "Option::deserialize")]
        items: Option<Vec<&'a RawValue>>,
    }

    let List { metadata, items } = serde_json::from_slice(body)?;
    let ListMeta { r#continue, resource_version: version } = metadata.unwrap_or_default();
    let objects = items.into_iter().flatten().map(|item| decode_object(shape, item.get())).collect::<Result<_, _>>()?;
    Ok(Reply::Page { objects, resume: r#continue.filter(|token| !token.is_empty()), version })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_passes_for_an_empty_list() {
        let (resource, namespace) = Default::default();
        let request = Request::List { resource, namespace, shape: Shape::Metadata, limit: 1, resume: None };
        let table = [
            (r#"{"metadata":{},"items":[]}"#, true),
            (r#"{"metadata":{"continue":""},"items":null}"#, true),
            (r#"{"kind":"Status","metadata":{},"status":"Success"}"#, false),
            (r#"{"items":[{}]}"#, false),
            (r#"{"items":["#, false),
            ("", false),
        ];
        for (body, empty) in table {
            let reply = decode_reply(&request, body.as_bytes());
            assert_eq!(reply == Reply::Page { objects: Vec::new(), resume: None, version: None }, empty, "{body}");
            assert_eq!(reply.failure().is_some(), !empty, "{body}");
        }
    }
}
