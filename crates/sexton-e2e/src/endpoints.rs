//! What a running process serves over HTTP.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Process, wait_until};

impl Process {
    /// The status and the text at `path`.
    pub async fn page(&mut self, path: &str) -> (u16, String) {
        let line = self.logged("serving health and metrics").await;
        let address = line.split_once("address").unwrap().1.trim_matches(|character: char| !character.is_ascii_digit());
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        let (head, text) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), text.into())
    }

    pub async fn until_readyz_is(&mut self, status: u16) {
        wait_until(&format!("/readyz gives {status}"), async || self.page("/readyz").await.0 == status).await;
    }

    /// The sum of the samples that start with `series`, such as `sexton_requests_total{verb="GET"`.
    pub async fn metric(&mut self, series: &str) -> f64 {
        let (_, text) = self.page("/metrics").await;
        let samples = text.lines().filter(|line| line.starts_with(series));
        samples.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    pub async fn until_metric(&mut self, series: &str, holds: impl Fn(f64) -> bool) {
        wait_until(&format!("{series} is as expected"), async || holds(self.metric(series).await)).await;
    }

    /// The clusters whose controllers it runs.
    pub async fn ready_clusters(&mut self) -> BTreeSet<String> {
        let (_, metrics) = self.page("/metrics").await;
        let names = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("sexton_cluster_ready{cluster=\"")?.strip_suffix("\"} 1"));
        names.map(Into::into).collect()
    }

    /// How many requests were answered with `code`; `none` stands for no answer.
    pub async fn replies(&mut self, code: &str) -> f64 {
        let (_, text) = self.page("/metrics").await;
        let samples = text.lines().filter_map(|line| line.split_once(&format!("code=\"{code}\"}} ")));
        samples.map(|(_, count)| count.parse::<f64>().unwrap()).sum()
    }
}
