//! Stands between `sexton-aws` and moto, and adds what moto lacks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process};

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

/// What becomes of a call.
pub(crate) enum Fault {
    Pass,
    Refuse(&'static str),
    /// It takes effect, and the connection breaks.
    LoseReply,
    KillBefore,
    KillAfter,
    /// The reply has the second text in place of the first.
    Edit(&'static str, &'static str),
}

type Script = Box<dyn FnMut(&Call) -> Fault + Send>;

#[derive(Default)]
pub(crate) struct State {
    /// Every call so far, whatever its fault.
    pub(crate) calls: Vec<Call>,
    /// How many lists miss each new resource.
    pub(crate) lag: usize,
    /// Whether lists come one entry to a page, with an empty page before each.
    pub(crate) is_paging: bool,
    pub(crate) kills: usize,
    pub(super) controller: Option<Pid>,
    script: Option<Script>,
    hidden: BTreeMap<String, usize>,
    /// Calls that AWS would have refused outright.
    violations: Vec<String>,
}

pub(crate) struct Proxy {
    pub(super) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub(super) fn start(account: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&proxy.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let Some(state) = state.upgrade() else { return };
                let reply =
                    read(&stream).and_then(|(policy, call)| state.lock().unwrap().answer(account, &policy, call));
                if let Some((status, body)) = reply {
                    let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}", body.len());
                    _ = (&stream).write_all(format!("{head}\r\n\r\n{body}").as_bytes());
                }
            }
        });
        proxy
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn script(&self, script: impl FnMut(&Call) -> Fault + Send + 'static) {
        self.state().script = Some(Box::new(script));
    }

    pub(crate) fn count(&self, action: &str) -> usize {
        self.state().calls.iter().filter(|call| call.action() == action).count()
    }

    pub(crate) fn writes(&self) -> Vec<String> {
        self.state().calls.iter().filter(|call| call.is_write()).map(|call| call.action().into()).collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut self.state().violations);
        self.state = Arc::default();
        _ = TcpStream::connect(self.address);
        assert!(violations.is_empty() || std::thread::panicking(), "{violations:#?}");
    }
}

/// The access key, which the tests set to the names of the caller's policies, and the call.
fn read(stream: &TcpStream) -> Option<(String, Call)> {
    let mut reader = BufReader::new(stream);
    let head = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n");
    let mut body = vec![0; head.to_lowercase().split_once("content-length: ")?.1.lines().next()?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let key = head.split_once("Credential=")?.1.split('/').next()?;
    Some((key.into(), Call(form_urlencoded::parse(&body).into_owned().collect())))
}

fn allows(policies: &str, call: &Call) -> bool {
    let texts = policies.split('+').map(|name| MANUAL.split_once(&format!(r#""Id": "sexton-{name}""#)).unwrap().1);
    let action = format!("\"{}:{}\"", call.service(), call.action());
    texts.map(|text| text.split_once("```").unwrap().0).any(|policy| policy.contains(&action))
}

impl State {
    fn answer(&mut self, account: u64, policies: &str, call: Call) -> Option<(u16, String)> {
        self.calls.push(call.clone());
        if !allows(policies, &call)
            || call.0.keys().any(|name| call.action() == "DescribeTags" && name.ends_with(".21"))
        {
            self.violations.push(format!("{policies}: {call:?}"));
        }
        let fault = self.script.as_mut().map_or(Fault::Pass, |script| script(&call));
        let reply = match fault {
            Fault::Refuse(code) => Some(call.refusal(code)),
            Fault::KillBefore => None,
            _ => Some(self.forward(account, call)),
        };
        match fault {
            Fault::KillBefore | Fault::KillAfter => {
                self.controller.take().into_iter().for_each(|pid| kill_process(pid, Signal::KILL).unwrap());
                self.kills += 1;
                None
            }
            Fault::LoseReply => None,
            Fault::Edit(old, new) => reply.map(|(status, body)| (status, body.replace(old, new))),
            _ => reply,
        }
    }

    fn forward(&mut self, account: u64, mut call: Call) -> (u16, String) {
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
