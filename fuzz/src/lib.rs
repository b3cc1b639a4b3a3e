//! What several targets share.

use std::ops::Range;

/// Panics if a terminal would obey part of `text`. It does not use `printable`, which is under test.
#[track_caller]
pub fn assert_inert(text: &str) {
    let is_active = |each: char| matches!(each, '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    assert!(!text.contains(is_active), "a raw control character in {text:?}");
}

/// Each is valid in both JSON and YAML.
const AWKWARD_VALUES: &[&str] = &[
    "null",
    "true",
    "0",
    "-1",
    "1.5",
    "1e300",
    "9223372036854775807",
    "18446744073709551615",
    "[]",
    "{}",
    "[null]",
    "[{}]",
    r#""""#,
    r#""/""#,
    r#""*""#,
    r#""-a.""#,
    r#""é""#,
    r#""İ/İ.İ""#,
    r#""9e99""#,
    r#""8Ei""#,
    r#""no""#,
    r#""\u001b[2J\n\u009b\u202e'\"\\""#,
    r#""1970-01-01T00:00:00Z""#,
    r#""9999-12-30T00:00:00Z""#,
];

/// For `fuzz_mutator!`. Most changes to bytes only break the syntax, so half the time this replaces one whole value of
/// the JSON or YAML instead: by an awkward one, or by another of the same input, which rewires names and uids.
pub fn mutate(buffer: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let input = &buffer[..size];
    let values = Vec::from_iter((0..size).filter_map(|at| value_after(input, at)));
    if !values.is_empty() && random.bool() {
        let [old, other] = [(); 2].map(|()| values[random.usize(..values.len())].clone());
        let awkward = AWKWARD_VALUES[random.usize(..AWKWARD_VALUES.len())].as_bytes();
        let changed =
            [&input[..old.start], if random.bool() { awkward } else { &input[other] }, &input[old.end..]].concat();
        if changed.len() <= max_size {
            buffer[..changed.len()].copy_from_slice(&changed);
            return changed.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(buffer, size, max_size)
}

/// Roughly where the value lies, if a key ends at `colon`.
fn value_after(input: &[u8], colon: usize) -> Option<Range<usize>> {
    let start = match input[..colon].last().zip(input.get(colon..colon + 2))? {
        (_, b": ") => colon + 2,
        (b'"', [b':', _]) => colon + 1,
        _ => return None,
    };
    let mut depth = 0;
    let length = input[start..].iter().position(|byte| {
        depth += i32::from(b"[{".contains(byte)) - i32::from(b"]}".contains(byte));
        depth < 0 || *byte == b'\n' || (depth == 0 && *byte == b',')
    })?;
    Some(start..start + length)
}
