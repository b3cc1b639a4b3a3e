//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

/// One scrape, built from the present state. With no registry, a series ends with the thing that it describes.
#[derive(Debug, Default)]
pub struct Metrics {
    /// The samples of one name must stand together, in whatever order they were added.
    families: BTreeMap<&'static str, String>,
}

impl Metrics {
    /// Adds a sample. A name that ends in `_total` is a counter, and any other a gauge.
    pub fn add(&mut self, name: &'static str, help: &'static str, labels: &[(&str, &str)], value: impl fmt::Display) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let text = self.families.entry(name).or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        let escape = |value: &str| crate::printable(value).replace('\\', r"\\").replace('"', r#"\""#);
        let labels: Vec<String> =
            labels.iter().map(|(label, value)| format!("{label}=\"{}\"", escape(value))).collect();
        _ = if labels.is_empty() {
            writeln!(text, "{name} {value}")
        } else {
            writeln!(text, "{name}{{{}}} {value}", labels.join(","))
        };
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.families.values().try_for_each(|text| f.write_str(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_grouped_and_labels_cannot_break_out() {
        let mut metrics = Metrics::default();
        metrics.add("a_total", "As.", &[("kind", "x\"} 1\n")], 1);
        metrics.add("b", "Bs.", &[], 0.5);
        metrics.add("a_total", "As.", &[("kind", "y")], 2);
        let expected = [
            "# HELP a_total As.",
            "# TYPE a_total counter",
            r#"a_total{kind="x\"} 1\\n"} 1"#,
            r#"a_total{kind="y"} 2"#,
            "# HELP b Bs.",
            "# TYPE b gauge",
            "b 0.5",
        ];
        assert_eq!(metrics.to_string().lines().collect::<Vec<_>>(), expected);
    }
}
