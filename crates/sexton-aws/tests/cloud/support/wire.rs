//! AWS's query protocol, as far as the tests need it.

use std::collections::BTreeMap;

use roxmltree::{Document, Node};
use sexton_cloud_e2e::http::Request;

use super::moto;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call(pub(crate) BTreeMap<String, String>);

impl sexton_cloud_e2e::Call for Call {
    fn action(&self) -> &str {
        &self.0["Action"]
    }

    fn is_write(&self) -> bool {
        !self.action().starts_with("Describe")
    }
}

impl Call {
    /// From `api:Action`, where the API is `ec2`, `elb` or `classic`.
    pub(super) fn new<'a>(action: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let (api, action) = action.split_once(':').unwrap();
        let versions = BTreeMap::from([("ec2", "2016-11-15"), ("elb", "2015-12-01"), ("classic", "2012-06-01")]);
        let head = [("Action", action), ("Version", versions[api])].map(|(name, value)| (name.into(), value.into()));
        Self(fields.into_iter().map(|(name, value)| (name.into(), value.into())).chain(head).collect())
    }

    pub(crate) fn mentions(&self, value: &str) -> bool {
        self.0.values().any(|each| each == value)
    }

    /// As IAM names it.
    pub(super) fn service(&self) -> &'static str {
        if self.0["Version"] == "2016-11-15" { "ec2" } else { "elasticloadbalancing" }
    }

    /// The status and the body of moto's reply.
    pub(super) fn send(&self, account: u64) -> (u16, String) {
        let scope = format!("test/20260101/us-east-1/{}/aws4_request", self.service());
        let headers = [
            ("content-type", "application/x-www-form-urlencoded".into()),
            ("x-moto-account-id", format!("{account:012}")),
            ("authorization", format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0")),
        ];
        let request = Request {
            method: "POST".into(),
            target: "/".into(),
            headers: headers.map(|(name, value)| (name.into(), value)).into(),
            body: form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish(),
        };
        let reply = request.send(moto::address());
        (reply.status, reply.body)
    }

    pub(super) fn refusal(&self, code: &str) -> (u16, String) {
        let error = format!("<Error><Code>{code}</Code><Message>As the test wants.</Message></Error>");
        let status = if matches!(code, "RequestLimitExceeded" | "InternalError") { 503 } else { 400 };
        match self.service() {
            "ec2" => (status, format!("<Response><Errors>{error}</Errors></Response>")),
            _ => (status, format!("<ErrorResponse>{error}</ErrorResponse>")),
        }
    }
}

/// The text of each element of this name.
pub(super) fn texts(xml: &str, name: &str) -> Vec<String> {
    let document = Document::parse(xml).unwrap();
    let named = document.descendants().filter(|node| node.tag_name().name() == name);
    named.filter_map(|node| node.text().map(Into::into)).collect()
}

/// The reply with only those entries of its list that `keep` accepts, and how many it had.
pub(super) fn filtered(xml: &str, mut keep: impl FnMut(usize, &str) -> bool) -> (String, usize) {
    let is_entry = |node: &Node<'_, '_>| matches!(node.tag_name().name(), "item" | "member");
    let document = Document::parse(xml).unwrap();
    let entries =
        document.descendants().filter(|node| is_entry(node) && !node.ancestors().skip(1).any(|up| is_entry(&up)));
    let (mut kept, mut from, mut count) = (String::new(), 0, 0);
    for range in entries.map(|entry| entry.range()) {
        if !keep(count, &xml[range.clone()]) {
            kept.push_str(&xml[std::mem::replace(&mut from, range.end)..range.start]);
        }
        count += 1;
    }
    (kept + &xml[from..], count)
}
