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
    /// Begins with `sexton_build_info` and `sexton_tasks`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn of_process(version: &str) -> Self {
        let mut metrics = Self::default();
        metrics.add("sexton_build_info", "The version that runs.", &[("version", version)], 1);
        // Asked of the runtime, so that a task which belongs to no group is counted too.
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        metrics.add("sexton_tasks", "Asynchronous tasks that are alive.", &[], tasks);
        metrics
    }

    /// Adds `sexton_requests_total` for one client, by verb and HTTP status.
    pub fn add_requests(&mut self, client: &crate::Client, labels: &[(&str, &str)]) {
        for (verb, code, count) in client.request_counts() {
            let code = code.map_or("none".into(), |code| code.to_string());
            let labels = [labels, &[("verb", verb), ("code", &code)]].concat();
            self.add("sexton_requests_total", "Requests to the API server.", &labels, count);
        }
    }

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
