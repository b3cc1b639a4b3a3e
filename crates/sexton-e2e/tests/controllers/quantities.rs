//! Quantities are read, added and spelled as the API server does it.

use std::iter::repeat_with;

use fastrand::Rng;
use serde_json::{Value, json};
use sexton_core::Quantity;
use sexton_e2e::{Api, shared};

const SEED: u64 = 0x5e87_0a11;
const SUFFIXES: [&str; 22] = [
    "n", "u", "m", "", "k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi", "e0", "e2", "E3", "e+7", "e-1", "e-3",
    "e-8", "e-12",
];

/// A number and a suffix. Zeros and powers of two are frequent, since they move the suffix.
fn draw(random: &mut Rng) -> (String, &'static str) {
    let whole = match random.u8(..4) {
        0 => 1 << random.u8(..12),
        1 => random.u32(..5) * 10u32.pow(random.u32(..4)),
        _ => random.u32(..5000),
    };
    let fraction: String = match random.u8(..4) {
        0 => (0..random.u8(1..12)).map(|_| random.digit(10)).collect(),
        1 => random.choice(["5", "25", "125", "0625", "9765625"]).unwrap().to_owned(),
        _ => String::new(),
    };
    let number = if fraction.is_empty() { whole.to_string() } else { format!("{whole}.{fraction}") };
    (number, random.choice(SUFFIXES).unwrap())
}

/// The server reads its own spelling again before it answers, which turns a binary 2000 into 2k.
fn respelled(quantity: Quantity) -> String {
    quantity.to_string().parse::<Quantity>().unwrap().to_string()
}

async fn dry_run(api: &Api, spec: Value) -> Value {
    let pod = json!({"metadata": {"name": "quantities"}, "spec": spec});
    api.create("/api/v1/namespaces/default/pods?dryRun=All", pod).await["spec"].take()
}

#[tokio::test]
async fn parsing_and_printing() {
    let (api, mut random) = (shared().await, Rng::with_seed(SEED));
    let drawn: Vec<_> = (0..2000).map(|_| draw(&mut random)).collect();
    // The server echoes text that looks canonical; trailing zeros make it spell the value itself.
    let pad =
        |(number, suffix): &(String, _)| format!("{number}{}000{suffix}", if number.contains('.') { "" } else { "." });
    // Unlike a resource list, a size limit is not rounded.
    let volume = |(position, each)| json!({"name": format!("v{position}"), "emptyDir": {"sizeLimit": pad(each)}});
    let volumes: Value = drawn.iter().enumerate().map(volume).collect();
    let spec = dry_run(&api, json!({"containers": [{"name": "main", "image": "none"}], "volumes": volumes})).await;

    for (position, each) in drawn.iter().enumerate() {
        for text in [format!("{}{}", each.0, each.1), pad(each)] {
            assert_eq!(spec["volumes"][position]["emptyDir"]["sizeLimit"], respelled(text.parse().unwrap()), "{text}");
        }
    }
}

#[tokio::test]
async fn adding() {
    let (api, mut random) = (shared().await, Rng::with_seed(SEED));
    // The server rounds a resource list up to milli, and refuses a sum that is less than that of the rounded terms.
    let is_in_milli = |text: &String| {
        let spelled = text.parse::<Quantity>().unwrap().to_string();
        !["n", "u", "e-6", "e-9"].iter().any(|suffix| spelled.ends_with(suffix))
    };
    let mut texts = repeat_with(|| draw(&mut random)).map(|(number, suffix)| number + suffix).filter(is_in_milli);
    for _ in 0..150 {
        let [cpu, memory]: [Vec<String>; 2] = [2, 3].map(|count| texts.by_ref().take(count).collect());
        let container = |at: usize| {
            let requests = json!({"cpu": cpu.get(at).map_or("0", String::as_str), "memory": memory[at]});
            json!({"name": format!("c{at}"), "image": "none", "resources": {"requests": requests}})
        };
        // A pod with limits of its own is given the sum of its containers' requests.
        let resources = json!({"limits": {"cpu": "1e24", "memory": "1e24"}});
        let spec = dry_run(&api, json!({"containers": ([0, 1, 2].map(container)), "resources": resources})).await;

        for (resource, terms) in [("cpu", cpu), ("memory", memory)] {
            let sum = terms.iter().fold(Quantity::default(), |sum, term| sum + term.parse().unwrap());
            assert_eq!(spec["resources"]["requests"][resource], respelled(sum), "{terms:?}");
        }
    }
}
