//! A reply or a watch event of the API server, in JSON or in protobuf. The first byte chooses the shape.
#![no_main]

use std::sync::Arc;

use sexton_core::internal::protobuf::{self, ListReader, Schema, WatchFrame};
use sexton_core::internal::{Encoded, Packer, PageMeta, PageReader, read_object};
use sexton_core::{Edit, Object, Reason, Request, Shape, wire};

const SHAPES: [Shape; 14] = {
    use Shape::*;
    [
        Metadata,
        Pod,
        Mounts,
        PodLife,
        Quota,
        Service,
        VolumeClaim,
        Volume,
        Node,
        Expiry,
        Namespace,
        ApiService,
        DeviceClaim,
        DeviceClass,
    ]
};

type Page = Option<(Vec<Object>, PageMeta)>;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, body)) = input.split_first() else { return };
    let (shape, chunk_size) = (SHAPES[usize::from(*choice) % SHAPES.len()], 1 + body.len() % 61);

    let page = json_page(shape, body, usize::MAX);
    assert_eq!(json_page(shape, body, chunk_size), page, "the chunks change a page of JSON");
    let mut objects = page.map(|(objects, _)| objects).unwrap_or_default();
    objects.extend(read_object(shape, Encoded::JsonEvent(body)));
    wire::decode_reply(&Request::Replay { resource: Arc::default(), shape, after: 1, count: 2 }, body);

    if let Some(schema) = Schema::of(shape) {
        let page = protobuf_page(shape, schema, body, usize::MAX);
        assert_eq!(protobuf_page(shape, schema, body, chunk_size), page, "the chunks change a page of protobuf");
        objects.extend(page.into_iter().flat_map(|(objects, _)| objects));
        let in_event = WatchFrame::parse(body).and_then(|frame| protobuf::unwrap(frame.object));
        // A bare message too, since few mutations keep the lengths of an envelope right.
        for message in in_event.into_iter().chain([body]) {
            objects.extend(read_object(shape, Encoded::Protobuf(schema, message)));
            _ = Schema::STATUS.deserialize::<serde_json::Value>(message);
        }
    }
    objects.into_iter().for_each(check);
});

fn json_page(shape: Shape, body: &[u8], chunk_size: usize) -> Page {
    let (mut reader, mut objects) = (PageReader::default(), Vec::new());
    let on_item = &mut |json: &str| read_object(shape, Encoded::Json(json)).map(|object| objects.push(object));
    body.chunks(chunk_size).try_for_each(|chunk| reader.feed(chunk, on_item)).ok()?;
    let metadata = reader.finish(on_item).ok()?;
    Some((objects, metadata))
}

fn protobuf_page(shape: Shape, schema: Schema, body: &[u8], chunk_size: usize) -> Page {
    let (mut reader, mut objects) = (ListReader::default(), Vec::new());
    let on_item = &mut |item: &[u8]| read_object(shape, Encoded::Protobuf(schema, item)).map(|each| objects.push(each));
    body.chunks(chunk_size).try_for_each(|chunk| reader.feed(chunk, on_item)).ok()?;
    Some((objects, Schema::LIST_META.deserialize(&reader.finish()?).ok()?))
}

/// An object survives being packed, and its references and preconditions are written as they were read.
fn check(object: Object) {
    let unpacked = Packer::default().pack(object.clone()).unpack();
    assert_eq!(*unpacked, object);
    let edit = Edit::Owners(object.owners.to_vec());
    let write = Request::Write { resource: Arc::default(), object: unpacked, edit, reason: Reason::Orphaned };
    let mut patch: serde_json::Value =
        serde_json::from_str(&wire::encode_request(&write).unwrap().body.unwrap().1).unwrap();
    patch["metadata"]["name"] = "n".into();
    let after = wire::decode_object(Shape::Metadata, &patch.to_string()).unwrap();
    assert_eq!(
        (&after.owners, &after.uid, &after.resource_version),
        (&object.owners, &object.uid, &object.resource_version)
    );
}
