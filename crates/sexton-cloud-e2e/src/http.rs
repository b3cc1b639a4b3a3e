//! Blocking HTTP with one request on each connection, so that a proxy can break exactly one call.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// By their names in lower case.
pub type Headers = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Headers,
    pub body: String,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: String,
}

/// The words of the first line, the headers and the body. `None` if the connection breaks.
fn read(stream: &TcpStream, ends_at_close: bool) -> Option<(Vec<String>, Headers, String)> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?.split(' ').map(String::from).collect();
    let header = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
    let mut headers: Headers = lines.filter_map(header).collect();
    let (length, mut body) = (headers.remove("content-length").and_then(|text| text.parse().ok()), String::new());
    reader.take(length.unwrap_or(if ends_at_close { u64::MAX } else { 0 })).read_to_string(&mut body).ok()?;
    headers.retain(|name, _| !["connection", "host", "transfer-encoding"].contains(&name.as_str()));
    length.is_none_or(|length| body.len() as u64 == length).then_some((first, headers, body))
}

fn write(mut stream: &TcpStream, first: &str, headers: &Headers, body: &str) -> std::io::Result<()> {
    let headers = String::from_iter(headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]));
    let length = body.len();
    stream.write_all(
        format!("{first}\r\n{headers}connection: close\r\ncontent-length: {length}\r\n\r\n{body}").as_bytes(),
    )
}

impl Request {
    pub(crate) fn read(stream: &TcpStream) -> Option<Self> {
        let (first, headers, body) = read(stream, false)?;
        Some(Self { method: first.first()?.clone(), target: first.get(1)?.clone(), headers, body })
    }

    /// As HTTP/1.0, so that the reply has no chunks.
    pub fn send(&self, address: &str) -> Reply {
        let stream = TcpStream::connect(address).unwrap();
        let first = format!("{} {} HTTP/1.0\r\nhost: {address}", self.method, self.target);
        write(&stream, &first, &self.headers, &self.body).unwrap();
        let (first, headers, body) = read(&stream, true).unwrap();
        Reply { status: first[1].parse().unwrap(), headers, body }
    }
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Headers::new(), body: body.to_string() }
    }

    /// The client may have been killed by now.
    pub(crate) fn write(&self, stream: &TcpStream) {
        _ = write(stream, &format!("HTTP/1.1 {} -", self.status), &self.headers, &self.body);
    }
}
