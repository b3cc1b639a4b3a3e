//! Quantities and uids.

use fastrand::Rng;
use sexton_core::{Quantity, Uid};
use sexton_sim::for_mangled;

#[test]
fn any_quantity_that_is_read_prints_as_its_value() {
    let valid = ["250m", "1.5Gi", "-12e3", "+.5Ki", "7Ei", "0.000000001", "100E", "1E-3", "1023", "5n"];
    let (mut read, mut previous) = (0, Quantity::default());
    for_mangled(&valid, 50_000, |bytes| {
        let Ok(quantity) = String::from_utf8_lossy(bytes).parse::<Quantity>() else { return };
        assert_eq!(quantity.to_string().parse(), Ok(quantity));
        assert_eq!(quantity + previous, previous + quantity);
        assert!((quantity + previous).to_string().parse::<Quantity>().is_ok());
        (read, previous) = (read + 1, quantity);
    });
    assert!(read > 1_000, "{read}");
}

#[test]
fn each_suffix_scales_as_integers_do() {
    let random = &mut Rng::with_seed(1);
    for (suffix, factor) in [("", 1), ("000m", 1), ("k", 1_000), ("e6", 1_000_000), ("Ki", 1 << 10), ("Gi", 1 << 30)] {
        for number in (0..1_000).map(|_| i64::from(random.i32(..))) {
            assert_eq!(format!("{number}{suffix}").parse(), Ok(Quantity::from(number * factor)), "{number}{suffix}");
        }
    }
}

#[test]
fn any_uid_prints_as_it_was_read_and_equals_no_other() {
    let check = |text: &str, other: &str| {
        let uid = Uid::from(text);
        assert_eq!(uid.to_string(), text);
        assert_eq!(uid == Uid::from(other), text == other);
        assert_eq!(serde_json::from_str::<Uid>(&serde_json::to_string(&uid).unwrap()).unwrap(), uid);
    };
    let valid = "f47ac10b-58cc-4372-a567-0e02b2c3d479";
    for_mangled(&[valid], 10_000, |bytes| check(&String::from_utf8_lossy(bytes), valid));
    // The same length, so that the packed form is reached.
    for position in 0..valid.len() {
        for character in (0..128).map(char::from) {
            check(&format!("{}{character}{}", &valid[..position], &valid[position + 1..]), valid);
        }
    }
}
