//! Parsers for flag values in Go's syntax, so that kube-controller-manager's flags carry over.

use std::net::SocketAddr;
use std::time::Duration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Reads a duration such as `1h30m`, `1.5s` or `0`.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.starts_with('-') {
        return Err("a duration cannot be negative".into());
    }
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut total: u64 = 0;
    loop {
        let is_number = |character: char| character.is_ascii_digit() || character == '.';
        let (number, tail) = rest.split_at(rest.find(|character| !is_number(character)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let scale = UNITS.iter().find(|(name, _)| *name == unit).map(|(_, scale)| *scale);
        let sum = scale
            .and_then(|scale| total.checked_add(nanoseconds(number, scale)?))
            .filter(|sum| i64::try_from(*sum).is_ok());
        total = sum.ok_or("expected a duration such as 500ms, 15s or 1h30m")?;
        if tail.is_empty() {
            return Ok(Duration::from_nanos(total));
        }
        rest = tail;
    }
}

fn nanoseconds(number: &str, scale: u128) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // Further digits are below a nanosecond in every unit.
    let kept = &fraction[..fraction.len().min(18)];
    let digits: u128 = format!("{whole}{kept}").parse().ok().filter(|_| !fraction.contains('.'))?;
    (digits.checked_mul(scale)? / 10u128.pow(u32::try_from(kept.len()).ok()?)).try_into().ok()
}

/// Reads what Go's `strconv.ParseBool` reads.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// A list such as `*,-namespace`.
pub struct Selection<'a>(Vec<(&'a str, bool)>);

impl<'a> Selection<'a> {
    /// Takes the entries as clap has split them.
    pub fn new(list: &'a [String]) -> Self {
        let entries = list.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty());
        Self(entries.map(|entry| entry.strip_prefix('-').map_or((entry, true), |name| (name, false))).collect())
    }

    /// Each entry other than `*`, and whether it adds or leaves out.
    pub fn named(&self) -> impl Iterator<Item = (&'a str, bool)> {
        self.0.iter().copied().filter(|entry| *entry != ("*", true))
    }

    /// The first entry with one of these names decides; else `*` includes what is on by default.
    pub fn includes(&self, names: &[&str], by_default: bool) -> bool {
        let named = self.named().find(|(name, _)| names.contains(name));
        named.map_or(by_default && self.0.contains(&("*", true)), |(_, wanted)| wanted)
    }
}

/// Reads a count of workers.
pub fn positive(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|count| *count > 0).ok_or_else(|| "expected a whole number above zero".into())
}

/// Reads a rate, of which zero or less stands for no limit.
pub fn rate(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite()).ok_or_else(|| "expected a number".into())
}

/// Reads `HOST:PORT`, or `:PORT` for every interface. Empty text stands for no address.
pub fn listen_address(text: &str) -> anyhow::Result<Option<SocketAddr>> {
    let full = match text.rsplit_once(':') {
        None if text.is_empty() => return Ok(None),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse().map(Some).map_err(|_| anyhow::anyhow!("--http-address: expected IP:PORT or :PORT, not {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        let good = [
            ("0", 0),
            ("15s", 15_000_000),
            ("1h30m", 5_400_000_000),
            ("+1.5ms", 1_500),
            (".5s", 500_000),
            ("2.m3µs", 120_000_003),
        ];
        for (text, micros) in good {
            assert_eq!(duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        for text in ["", "5", "s", ".s", "1d", "1 s", "-1s", "1s5", "1.2.3s", "9999999h", "1e3s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_duration_that_is_read_fits_go_and_reads_back() {
        let mut read = 0;
        sexton_sim::for_mangled(&["1h30m", "+1.5ms", ".5s", "2.m3µs", "2562047h47m16.854775807s"], 50_000, |bytes| {
            let Ok(value) = duration(&String::from_utf8_lossy(bytes)) else { return };
            assert!(i64::try_from(value.as_nanos()).is_ok());
            let (seconds, nanos) = (value.as_secs(), value.subsec_nanos());
            assert_eq!(
                duration(&format!("{}h{}m{}.{nanos:09}s", seconds / 3600, seconds / 60 % 60, seconds % 60)),
                Ok(value)
            );
            read += 1;
        });
        assert!(read > 1_000, "{read}");
    }
}
