//! Leads the proxy's calls to the lab. The first part of a path names the service.

use serde_json::json;
use sexton_cloud_e2e::Backend;
use sexton_cloud_e2e::http::{Reply, Request};

use super::lab;

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// The method and the collection, as in `DELETE volumes`.
    action: String,
    pub(crate) request: Request,
}

impl sexton_cloud_e2e::Call for Call {
    fn action(&self) -> &str {
        &self.action
    }

    fn is_write(&self) -> bool {
        self.request.method != "GET" && self.action != "POST tokens"
    }
}

#[derive(Default)]
pub(crate) struct Services {
    /// The services are asked for pages of this size, as if it were their limit.
    pub(crate) page_size: Option<usize>,
}

impl Backend for Services {
    const THROTTLED: &str = "429";
    const FAILED: &str = "503";
    const DENIED: &str = "403";

    type Call = Call;

    fn parse(&mut self, request: Request) -> Call {
        let mut segments = request.target.split('?').next().unwrap().rsplit('/');
        let collection = segments.find(|segment| segment.len() != 36 && *segment != "detail").unwrap();
        Call { action: format!("{} {collection}", request.method), request }
    }

    fn forward(&mut self, Call { action, request }: Call) -> Reply {
        let (service, path) = request.target[1..].split_once('/').unwrap();
        let is_list = action.starts_with("GET") && (path.contains('?') || path.ends_with("detail"));
        let limit = self.page_size.filter(|_| is_list);
        let limit = limit.map(|size| format!("{}limit={size}", if path.contains('?') { '&' } else { '?' }));
        Request { target: format!("/{path}{}", limit.unwrap_or_default()), ..request.clone() }
            .send(lab::address(service))
    }

    fn refusal(_: &Call, status: &str) -> Reply {
        Reply::new(status.parse().unwrap(), json!({"error": {"message": "As the test wants."}}))
    }
}
