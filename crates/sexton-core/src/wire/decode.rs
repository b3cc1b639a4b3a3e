//! Reading the bodies of replies.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::page::{PageError, PageMeta, PageReader};
use crate::controllers::CONTROLLERS;
use crate::model::{Detail, Encoded, Failure, Name, Object, ObjectMeta, Reply, Request, Shape, WatchEvent, decode};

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
    read_object(shape, Encoded::Json(json)).map(Arc::new)
}

/// Reads the fields of an object that `shape` selects.
pub fn read_object(shape: Shape, encoded: Encoded) -> serde_json::Result<Object> {
    match shape {
        Shape::Metadata => decode::<Metadata>(encoded),
        Shape::ApiService => decode::<ApiService>(encoded),
        Shape::Several(_) => {
            let (mut object, mut details) = (Object::default(), Vec::new());
            for part in shape.parts() {
                object = read_object(part, encoded)?;
                details.extend(object.detail.take().map(|detail| *detail));
            }
            Ok(Object { detail: Some(Box::new(Detail::Several(details))), ..object })
        }
        _ => {
            let mut decoders = CONTROLLERS.iter().flat_map(|controller| controller.decoders);
            decoders.find(|(each, _)| *each == shape).expect("a controller declares each shape").1(encoded)
        }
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
        metadata: PageMeta,
    }

    let (objects, metadata) = match events(body).next().transpose()? {
        None => (Vec::new(), PageMeta::default()),
        Some(Event { r#type, object }) => match r#type.as_str() {
            "BOOKMARK" => (Vec::new(), serde_json::from_str::<Bookmark>(object.get())?.metadata),
            "ERROR" => return Ok(expired()),
            _ => (vec![decode_object(Shape::Metadata, object.get())?], PageMeta::default()),
        },
    };
    Ok(page_reply(objects, metadata))
}

fn page(shape: Shape, body: &[u8]) -> serde_json::Result<Reply> {
    let mut objects = Vec::new();
    match PageReader::read(body, &mut |json| decode_object(shape, json).map(|object| objects.push(object))) {
        Ok(metadata) => Ok(page_reply(objects, metadata)),
        Err(PageError::NotAList) => Err(serde::de::Error::custom("it is not a list")),
        Err(PageError::Json(error)) => Err(error),
    }
}

fn page_reply(objects: Vec<Arc<Object>>, metadata: PageMeta) -> Reply {
    Reply::Page { objects, resume: metadata.continue_token(), version: metadata.resource_version.map(Name::from) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Usage;

    #[test]
    fn several_shapes_give_each_its_detail() {
        let pod = r#"{"metadata":{"name":"web"},"spec":{"nodeName":"n","containers":[{}],
            "volumes":[{"persistentVolumeClaim":{"claimName":"data"}}]}}"#;
        let read = |shape| decode_object(shape, pod).unwrap();
        let (both, singles) = (read(Shape::Mounts.union(Shape::Pod)), [read(Shape::Pod), read(Shape::Mounts)]);
        assert!(both.details().eq(singles.iter().flat_map(|each| each.details())));
        let event = format!(r#"{{"type":"ADDED","object":{pod}}}"#);
        assert_eq!(read_object(Shape::Mounts.union(Shape::Pod), Encoded::JsonEvent(event.as_bytes())).unwrap(), *both);
        assert_eq!((both.name.as_str(), both.details().count()), ("web", 2));
        assert_eq!(Usage::of(&both).map(|usage| usage.amount("pods")), Some(1.into()));
    }

    #[test]
    fn only_a_list_passes_for_an_empty_list() {
        let (resource, namespace) = Default::default();
        let request = Request::List { resource, namespace, shape: Shape::Metadata, limit: 1, resume: None };
        let table = [
            (r#"{"metadata":{},"items":[]}"#, true),
            (r#"{"metadata":{"continue":""},"items":null}"#, true),
            (r#"{"kind":"Status","metadata":{},"status":"Success"}"#, false),
            (r#"{"metadata":{},"items":[{}]}"#, false),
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
