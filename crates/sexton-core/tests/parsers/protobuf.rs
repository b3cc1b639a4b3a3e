//! Lists in protobuf. That they give the same records as JSON is tested on the real server.

use sexton_core::internal::protobuf::{ListReader, Schema};
use sexton_core::internal::{Encoded, PageMeta, read_object};
use sexton_core::{Object, Shape};
use sexton_sim::for_mangled;
use sexton_sim::protobuf::{bytes, envelope, number};

fn message<const N: usize>(field: u64, fields: [Vec<u8>; N]) -> Vec<u8> {
    bytes(field, fields.concat())
}

fn metadata() -> Vec<u8> {
    let owner = message(13, [bytes(1, "K"), bytes(3, "o"), bytes(4, "u"), bytes(5, "apps/v1"), number(7, 1)]);
    let names = [bytes(1, "n"), bytes(3, "space"), bytes(5, "f47ac10b-58cc-4372-a567-0e02b2c3d479"), bytes(6, "7")];
    let label = message(11, [bytes(1, "sexton/protect"), bytes(2, "true")]);
    let deletion = [message(9, [number(1, 1_700_000_000)]), number(10, 30)];
    message(1, [names.concat(), deletion.concat(), label, owner.clone(), owner, bytes(14, "orphan")])
}

fn samples() -> [(Shape, Vec<u8>); 10] {
    let amount = |field| message(field, [bytes(1, "cpu"), message(2, [bytes(1, "250m")])]);
    let container = message(2, [bytes(1, "a"), message(8, [amount(1), amount(2)])]);
    let volume = message(1, [bytes(1, "v"), message(2, [message(10, [bytes(1, "data")])])]);
    let pod = || ([volume.clone(), container.clone(), bytes(10, "node")].concat(), bytes(1, "Running"));
    let condition = |field| message(field, [bytes(1, "Failed"), bytes(2, "True"), message(4, [number(1, 9)])]);
    [
        (Shape::Metadata, Default::default()),
        (Shape::Pod, pod()),
        (Shape::Mounts, pod()),
        (Shape::PodLife, pod()),
        (Shape::Quota, ([amount(1), bytes(2, "BestEffort")].concat(), [amount(1), amount(2)].concat())),
        (Shape::Service, ([message(1, [number(5, 30_000)]), bytes(4, "NodePort")].concat(), Vec::new())),
        (Shape::VolumeClaim, ([message(2, [amount(2)]), bytes(5, "fast")].concat(), amount(5))),
        (Shape::Volume, (message(4, [bytes(3, "claim")]), bytes(1, "Bound"))),
        (Shape::Node, (message(5, [bytes(1, "taint")]), condition(4))),
        (Shape::Expiry, (number(8, 5), condition(1))),
    ]
    .map(|(shape, (spec, status))| (shape, [metadata(), bytes(2, spec), bytes(3, status)].concat()))
}

fn list(items: &[&[u8]]) -> Vec<u8> {
    let items = items.iter().flat_map(|item| bytes(2, item));
    envelope("PodList", message(1, [bytes(2, "7"), bytes(3, "next")]).into_iter().chain(items).collect())
}

fn read(shape: Shape, body: &[u8], chunk_size: usize) -> Option<(Vec<Object>, PageMeta)> {
    let (mut reader, mut objects, schema) = (ListReader::default(), Vec::new(), Schema::of(shape).unwrap());
    let on_item = &mut |item: &[u8]| read_object(shape, Encoded::Protobuf(schema, item)).map(|each| objects.push(each));
    body.chunks(chunk_size).try_for_each(|chunk| reader.feed(chunk, on_item)).ok()?;
    Some((objects, Schema::LIST_META.deserialize(&reader.finish()?).ok()?))
}

#[test]
fn a_list_is_the_same_however_it_is_cut_and_none_passes_without_all_its_items() {
    let body = list(&[&metadata(), &metadata()]);
    for size in 1..body.len() {
        let (objects, page) = read(Shape::Metadata, &body, size).unwrap();
        assert_eq!((objects.len(), page.continue_token().as_deref()), (2, Some("next")));
        assert_eq!((objects[1].owners.len(), objects[1].in_grace, objects[1].marks.is_protected), (2, true, true));
        // Only the empty fields that follow the list can be missing.
        assert_eq!(read(Shape::Metadata, &body[..size], 7).is_some(), [2, 4].contains(&(body.len() - size)));
    }
}

#[test]
fn only_a_list_passes_for_an_empty_list() {
    let table = [
        (list(&[]), true),
        (envelope("Status", [bytes(1, ""), bytes(3, "fine")].concat()), false),
        (envelope("PodList", Vec::new()), false),
        (envelope("PodList", [bytes(1, ""), bytes(3, metadata())].concat()), false),
        (list(&[b""]), false),
        (list(&[]).repeat(2), false),
        (br#"{"metadata":{},"items":[]}"#.into(), false),
        (Vec::new(), false),
    ];
    for (body, is_empty) in table {
        let count = read(Shape::Metadata, &body, 5).map(|(objects, _)| objects.len());
        assert_eq!(count, is_empty.then_some(0), "{}", body.escape_ascii());
    }
}

#[test]
fn owners_that_do_not_stand_together_are_refused_rather_than_dropped() {
    let owner = |uid| message(13, [bytes(4, uid)]);
    let item = message(1, [bytes(1, "n"), owner("a"), bytes(14, "hold"), owner("b")]);
    assert_eq!(read(Shape::Metadata, &list(&[&item]), 100), None);
}

#[test]
fn any_bytes_give_the_same_page_or_failure_however_they_are_cut() {
    for (shape, item) in samples() {
        let (mut pages, mut failures) = (0, 0);
        assert_eq!(read(shape, &list(&[&item]), 9).unwrap().0[0].detail.is_some(), shape != Shape::Metadata);
        let mut check = |body: &[u8]| {
            let whole = read(shape, body, usize::MAX);
            assert_eq!(read(shape, body, 1 + body.len() % 11), whole);
            *(if whole.is_some() { &mut pages } else { &mut failures }) += 1;
        };
        for_mangled(&[list(&[&item])], 3_000, &mut check);
        // Most changes to the whole break its lengths, and never reach the item.
        for_mangled(&[&item], 6_000, |item| check(&list(&[item])));
        assert!(pages > 50 && failures > 50, "{shape:?}: {pages} pages, {failures} failures");
    }
}
