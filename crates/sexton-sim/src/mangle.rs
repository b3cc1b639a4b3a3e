//! Seeded bad input for parsers.

use fastrand::Rng;

/// What parsers tend to trip over.
const TOKENS: &[&str] = &[
    "null",
    "true",
    "[]",
    "{}",
    "\"\"",
    "-1",
    "0",
    ".",
    "e",
    "\n",
    "é",
    "\u{1b}",
    "\\u001b",
    "\\ud800",
    "2147483647",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "999999999999999999999999999999999999999999",
    "\"1e2147483647\"",
    "\"-1e2147483647\"",
    "\"9999-12-31T23:59:59Z\"",
];

/// Gives `check` `count` inputs: `valid` ones with a few changes each, and some random bytes. A failure shows its input.
pub fn for_mangled(valid: &[impl AsRef<[u8]>], count: u64, mut check: impl FnMut(&[u8])) {
    struct Shown(u64, Vec<u8>);

    impl Drop for Shown {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("seed {}: {}", self.0, self.1.escape_ascii());
            }
        }
    }

    for seed in 0..count {
        let random = &mut Rng::with_seed(seed);
        let mut input = Shown(seed, valid[random.usize(..valid.len())].as_ref().into());
        if seed % 8 == 0 {
            input.1 = (0..random.usize(..64)).map(|_| random.u8(..)).collect();
        }
        (0..random.usize(1..4)).for_each(|_| change(&mut input.1, random));
        check(&input.1);
    }
}

fn change(bytes: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..=bytes.len());
    let span = start..bytes.len().min(start + random.usize(..8));
    let token = TOKENS[random.usize(..TOKENS.len())].into();
    let (span, new): (_, Vec<u8>) = match random.u8(..12) {
        0 => (start..bytes.len(), Vec::new()),
        1 => (span, Vec::new()),
        2 => (span, vec![random.u8(..)]),
        3 => (start..start, bytes[span].repeat(random.usize(..200))),
        4 | 5 => (start..start, token),
        // Most changes swap one plain value, so that JSON stays JSON and the code behind the syntax is reached.
        _ => (plain_value_after(bytes, start).unwrap_or(span), token),
    };
    bytes.splice(span, new);
}

fn plain_value_after(bytes: &[u8], from: usize) -> Option<std::ops::Range<usize>> {
    let before_value = |window: &[u8]| window.starts_with(b"\":") && !b"[{".contains(&window[2]);
    let start = from + bytes[from..].windows(3).position(before_value)? + 2;
    Some(start..start + bytes[start..].iter().position(|byte| b",}".contains(byte))?)
}
