//! A metadata server on loopback. The token that it gives is the start of the path that it is asked for.

use serde_json::json;
use sexton_cloud_e2e::Backend;
use sexton_cloud_e2e::http::{Reply, Request};

pub(crate) struct Metadata;

#[derive(Clone)]
pub(crate) struct Call(String);

impl sexton_cloud_e2e::Call for Call {
    fn action(&self) -> &str {
        &self.0
    }

    fn is_write(&self) -> bool {
        false
    }
}

impl Backend for Metadata {
    const THROTTLED: &str = "429";
    const FAILED: &str = "503";
    const DENIED: &str = "403";

    type Call = Call;

    fn parse(&mut self, request: Request) -> Call {
        Call(request.target.split('/').nth(1).unwrap().into())
    }

    fn forward(&mut self, Call(token): Call) -> Reply {
        let reply = Reply::new(200, json!({"access_token": token, "expires_in": 3600, "token_type": "Bearer"}));
        Reply { headers: [("metadata-flavor".into(), "Google".into())].into(), ..reply }
    }

    fn refusal(_: &Call, status: &str) -> Reply {
        Reply::new(status.parse().unwrap(), "")
    }
}
