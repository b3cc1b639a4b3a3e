//! Writing protobuf as the API server does, for the tests of what reads it.

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A field that holds a number or a flag.
pub fn number(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value.cast_unsigned())].concat()
}

/// A field that holds a string or a message.
pub fn bytes(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(field << 3 | 2), varint(value.as_ref().len() as u64), value.as_ref().into()].concat()
}

/// The body of a reply.
pub fn envelope(kind: &str, message: Vec<u8>) -> Vec<u8> {
    let type_meta = [bytes(1, "v1"), bytes(2, kind)].concat();
    [b"k8s\0".into(), bytes(1, type_meta), bytes(2, message), bytes(3, ""), bytes(4, "")].concat()
}

/// One event of a watch.
pub fn frame(r#type: &str, envelope: Vec<u8>) -> Vec<u8> {
    let event = [bytes(1, r#type), bytes(2, bytes(1, envelope))].concat();
    [(event.len() as u32).to_be_bytes().into(), event].concat()
}
