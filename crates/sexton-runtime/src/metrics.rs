//! Metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::{Metric, Registry};

use crate::client::Client;
use crate::text::printable;

/// The answer to one scrape. Build it from the current state each time, and print it.
///
/// Nothing is registered between scrapes, so a series ends with the thing that it describes.
#[derive(Debug, Default)]
pub struct Metrics(Arc<Families>);

// A histogram is behind a lock, but a scrape only reads it, so a panic cannot leave it half changed.
impl UnwindSafe for Metrics {}
impl RefUnwindSafe for Metrics {}

/// By name, because the samples of one metric must be printed together.
#[derive(Clone, Debug, Default)]
struct Families(BTreeMap<&'static str, Family>);

#[derive(Clone, Debug)]
struct Family {
    help: &'static str,
    metric_type: MetricType,
    series: Vec<Series>,
}

#[derive(Clone, Debug)]
struct Series {
    labels: Vec<(String, String)>,
    metric: Arc<dyn Metric>,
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

    /// Adds one client's `sexton_requests_total`, by verb and HTTP status, and the histogram
    /// `sexton_request_duration_seconds`, by verb.
    pub fn add_requests(&mut self, client: &Client, labels: &[(&str, &str)]) {
        for (verb, stats) in client.request_stats() {
            let labels = [labels, &[("verb", verb)]].concat();
            for (code, count) in stats.counts {
                let code = code.map_or("none".into(), |code| code.to_string());
                let labels = [&labels[..], &[("code", &code)]].concat();
                self.add("sexton_requests_total", "Requests to the API server.", &labels, count);
            }
            let help = "How long requests to the API server took.";
            self.add_metric("sexton_request_duration_seconds", help, &labels, Arc::new(stats.durations));
        }
    }

    /// Adds a sample. A name that ends in `_total` is a counter, and any other a gauge. `value` must print as a
    /// number, or else the sample is `NaN`.
    pub fn add(&mut self, name: &'static str, help: &'static str, labels: &[(&str, &str)], value: impl fmt::Display) {
        let text = value.to_string();
        let float = || text.parse().unwrap_or(f64::NAN);
        // An integer is kept as one, so that it is printed without a fraction.
        let metric: Arc<dyn Metric> = match (name.ends_with("_total"), text.parse::<i64>()) {
            (true, Ok(count @ 0..)) => Arc::new(ConstCounter::new(count.unsigned_abs())),
            (true, _) => Arc::new(ConstCounter::new(float())),
            (false, Ok(integer)) => Arc::new(ConstGauge::new(integer)),
            (false, _) => Arc::new(ConstGauge::new(float())),
        };
        self.add_metric(name, help, labels, metric);
    }

    fn add_metric(&mut self, name: &'static str, help: &'static str, labels: &[(&str, &str)], metric: Arc<dyn Metric>) {
        // The encoder escapes quotes and backslashes, but lets terminal control characters through.
        let labels = labels.iter().map(|(label, value)| (label.to_string(), printable(value))).collect();
        let empty = Family { help, metric_type: metric.metric_type(), series: Vec::new() };
        Arc::make_mut(&mut self.0).0.entry(name).or_insert(empty).series.push(Series { labels, metric });
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0 {
            // The encoder appends the suffix to a counter's name.
            let name = name.strip_suffix("_total").unwrap_or(name);
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.metric_type)?;
            for Series { labels, metric } in &family.series {
                metric.encode(encoder.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

/// Prints version 0.0.4 of the text format, which has no `# EOF` line.
impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.0.clone()));
        prometheus_text::encode(f, &registry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::call::Call;
    use crate::status::StatusServer;
    use crate::tasks::Tasks;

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

    #[test]
    fn integers_are_printed_without_a_fraction() {
        let mut metrics = Metrics::default();
        metrics.add("a", "As.", &[], 1_798_371_342_u64);
        metrics.add("a_total", "All As.", &[], 0.25);
        metrics.add("b", "Bs.", &[("path", "\\\u{1b}")], -3);
        metrics.add("c", "Cs.", &[], 0.0);
        let text = metrics.to_string();
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(samples, ["a 1798371342", "a_total 0.25", r#"b{path="\\\\u{1b}"} -3"#, "c 0"]);
    }

    #[tokio::test]
    async fn a_request_is_counted_and_timed() {
        let tasks = Tasks::new();
        let server = StatusServer::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let config = kube::Config::new(format!("http://{}", server.address()).parse().unwrap());
        server.serve(&tasks, async |_| Ok("ok".into()));
        let client = Client::new(config.into(), &tasks).await.unwrap();
        client.send(Call::new("GET", "/healthz")).await.unwrap();
        client.send(Call::new("GET", "/missing")).await.unwrap_err();
        let _open_watch = client.watch(Call::new("GET", "/healthz")).await.unwrap();

        let mut metrics = Metrics::default();
        metrics.add_requests(&client, &[("cluster", "a")]);
        let text = metrics.to_string();
        for expected in [
            r#"sexton_requests_total{cluster="a",verb="GET",code="200"} 1"#,
            r#"sexton_requests_total{cluster="a",verb="GET",code="404"} 1"#,
            "# TYPE sexton_request_duration_seconds histogram",
            r#"sexton_request_duration_seconds_count{cluster="a",verb="GET"} 2"#,
            r#"sexton_request_duration_seconds_count{cluster="a",verb="WATCH"} 1"#,
        ] {
            assert!(text.lines().any(|line| line == expected), "{expected} in {text}");
        }
    }
}
