//! What the proxy adds to moto: late visibility, pages, dependencies and permissions.

use std::collections::BTreeMap;

use sexton_cloud_e2e::http::{Reply, Request};
use sexton_cloud_e2e::{Backend, Call as _};

use super::wire::{Call, filtered, texts};

/// Each call must be allowed by the policy that this page gives for its command.
const MANUAL: &str = include_str!("../../../../../docs/aws.md");

/// The element of each create's reply that holds the new id.
const CREATES: [(&str, &str); 6] = [
    ("AllocateAddress", "allocationId"),
    ("CreateListener", "ListenerArn"),
    ("CreateLoadBalancer", "LoadBalancerArn"),
    ("CreateSecurityGroup", "groupId"),
    ("CreateTargetGroup", "TargetGroupArn"),
    ("CreateVolume", "volumeId"),
];

const PAGED: [&str; 6] = ["LoadBalancers", "TargetGroups", "Listeners", "SecurityGroups", "Volumes", "Instances"];

#[derive(Default)]
pub(crate) struct Moto {
    account: u64,
    /// How many lists miss each new resource.
    pub(crate) lag: usize,
    /// Whether lists come one entry to a page, with an empty page before each.
    pub(crate) is_paging: bool,
    hidden: BTreeMap<String, usize>,
    violations: Vec<String>,
}

fn allows(policies: &str, call: &Call) -> bool {
    let texts = policies.split('+').map(|name| MANUAL.split_once(&format!(r#""Id": "sexton-{name}""#)).unwrap().1);
    let action = format!("\"{}:{}\"", call.service(), call.action());
    texts.map(|text| text.split_once("```").unwrap().0).any(|policy| policy.contains(&action))
}

impl Backend for Moto {
    const THROTTLED: &str = "RequestLimitExceeded";
    const FAILED: &str = "InternalError";
    const DENIED: &str = "AccessDenied";

    type Call = Call;

    /// The access key is the names of the caller's policies.
    fn parse(&mut self, request: Request) -> Call {
        let policies = request.headers["authorization"].split_once("Credential=").unwrap().1.split('/').next().unwrap();
        let call = Call(form_urlencoded::parse(request.body.as_bytes()).into_owned().collect());
        if !allows(policies, &call)
            || call.0.keys().any(|name| call.action() == "DescribeTags" && name.ends_with(".21"))
        {
            self.violations.push(format!("{policies}: {call:?}"));
        }
        call
    }

    fn forward(&mut self, call: Call) -> Reply {
        let (status, body) = self.answer(self.account, call);
        Reply::new(status, body)
    }

    fn refusal(call: &Call, code: &str) -> Reply {
        let (status, body) = call.refusal(code);
        Reply::new(status, body)
    }

    fn violations(&self) -> Vec<String> {
        self.violations.clone()
    }
}

impl Moto {
    pub(super) fn new(account: u64) -> Self {
        Self { account, ..Self::default() }
    }

    fn answer(&mut self, account: u64, mut call: Call) -> (u16, String) {
        if call.action() == "DeleteSecurityGroup" && is_needed(account, &call.0["GroupId"]) {
            return call.refusal("DependencyViolation");
        }
        let is_paged = self.is_paging && PAGED.iter().any(|list| call.action() == format!("Describe{list}"));
        let token = is_paged.then(|| call.0.remove("Marker").or(call.0.remove("NextToken")));
        let (status, mut body) = call.send(account);
        if status != 200 {
            return (status, body);
        }
        if let Some((_, id)) = CREATES.iter().find(|(action, _)| *action == call.action() && self.lag > 0) {
            self.hidden.insert(format!("<{id}>{}<", texts(&body, id)[0]), self.lag);
        } else if !call.is_write() {
            let is_new_list = token.as_ref().is_none_or(Option::is_none);
            body = filtered(&body, |_, entry| !self.hides(entry, is_new_list)).0;
        }
        (status, if let Some(token) = token { page(&call, &body, token) } else { body })
    }

    fn hides(&mut self, entry: &str, is_new_list: bool) -> bool {
        let hidden = self.hidden.iter_mut().find(|(id, left)| **left > 0 && entry.contains(*id));
        hidden.map(|(_, left)| *left -= usize::from(is_new_list)).is_some()
    }
}

/// Whether a balancer has the security group, or another group's rule names it.
fn is_needed(account: u64, group: &str) -> bool {
    let lists = ["ec2:DescribeSecurityGroups", "elb:DescribeLoadBalancers", "classic:DescribeLoadBalancers"];
    lists
        .map(|action| Call::new(action, []).send(account).1.matches(&format!(">{group}<")).count())
        .iter()
        .sum::<usize>()
        > 1
}

fn page(call: &Call, body: &str, token: Option<String>) -> String {
    let number: usize = token.map_or(0, |token| token.parse().unwrap());
    let (page, count) = filtered(body, |place, _| 2 * place + 1 == number);
    let (name, before) = match call.service() {
        "ec2" => ("nextToken", format!("</{}Response>", call.action())),
        _ => ("NextMarker", format!("</{}Result>", call.action())),
    };
    if number < 2 * count { page.replace(&before, &format!("<{name}>{}</{name}>{before}", number + 1)) } else { page }
}
