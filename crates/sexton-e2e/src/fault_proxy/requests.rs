//! A proxy's requests: each is recorded, and then meets the fault that the test's rule gives it.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_LENGTH, IF_NONE_MATCH, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2::SendRequest;
use tokio::sync::watch;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;
type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, BoxError>>>;
type Rule = Box<dyn FnMut(&Recorded, usize) -> Option<Fault> + Send>;

const PROTOBUF: &[u8] = b"application/vnd.kubernetes.protobuf";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Neither passed on nor answered.
    LoseRequest,
    /// Carried out, but not answered.
    LoseReply,
    Delay(Duration),
    /// Answered with this status and no details.
    Refuse(u16),
    /// A 429 that asks for this pause.
    Throttle(Duration),
    Damage(Damage),
}

/// What happens to a successful reply, from its first chunk on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// It ends halfway, as if that were all.
    Truncated,
    /// Its stream is reset halfway.
    Reset,
    Replaced(&'static str),
    /// 33 MiB of spaces come first, so that nothing but its size is wrong.
    Oversized,
}

/// One request, and what has become of it so far.
#[derive(Clone, Debug)]
pub struct Recorded {
    /// The method, or WATCH.
    pub verb: String,
    pub path: String,
    pub query: String,
    pub prefers_protobuf: bool,
    pub at: Instant,
    pub server: usize,
    pub fault: Option<Fault>,
    /// The server's, or that of an ERROR event for expiry.
    pub status: Option<u16>,
}

impl Recorded {
    pub fn is(&self, verb: &str, path_end: &str) -> bool {
        self.verb == verb && self.path.ends_with(path_end)
    }

    /// Whether it asks for the objects of a kind, and not just for one.
    pub fn is_list(&self) -> bool {
        self.query.contains("limit=") || self.query.contains("sendInitialEvents")
    }

    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "GET" | "WATCH")
    }

    pub fn repeats(&self, other: &Self) -> bool {
        self.verb == other.verb && self.path == other.path
    }
}

/// Holds the rule that chooses faults, and the log of requests. A case is the part of a test that has one rule.
#[derive(Default)]
pub struct Injector {
    state: Mutex<State>,
    held: watch::Sender<Option<&'static str>>,
}

#[derive(Default)]
struct State {
    seen: Vec<Recorded>,
    /// Where in `seen` the present case began.
    case: usize,
    rule: Option<Rule>,
}

impl Injector {
    /// Begins a case, whose requests are counted afresh. `rule` is also told how often the case has seen the request.
    pub fn inject(&self, rule: impl FnMut(&Recorded, usize) -> Option<Fault> + Send + 'static) {
        let mut state = self.state.lock().unwrap();
        state.case = state.seen.len();
        state.rule = Some(Box::new(rule));
    }

    /// Begins a case without a rule.
    pub fn reset_log(&self) {
        self.inject(|_, _| None);
    }

    /// Ends the rule, but not the case.
    pub fn heal(&self) {
        self.state.lock().unwrap().rule = None;
    }

    /// Keeps back a kind's watches, both open and new, until `release`.
    pub fn hold(&self, plural: &'static str) {
        self.held.send_replace(Some(plural));
    }

    pub fn release(&self) {
        self.held.send_replace(None);
    }

    /// The present case's requests.
    pub fn requests(&self) -> Vec<Recorded> {
        let state = self.state.lock().unwrap();
        state.seen[state.case..].to_vec()
    }

    pub fn count(&self, matches: impl Fn(&Recorded) -> bool) -> usize {
        let state = self.state.lock().unwrap();
        state.seen[state.case..].iter().filter(|each| matches(each)).count()
    }

    fn record(&self, request: &Request<Incoming>, server: usize) -> (usize, Recorded) {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let verb = if is_watch && request.method() == Method::GET { "WATCH" } else { request.method().as_str() }.into();
        let (path, query) = (request.uri().path().into(), request.uri().query().unwrap_or_default().into());
        let prefers_protobuf =
            request.headers().get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(PROTOBUF));
        let mut seen =
            Recorded { verb, path, query, prefers_protobuf, at: Instant::now(), server, fault: None, status: None };
        let state = &mut *self.state.lock().unwrap();
        let earlier = state.seen[state.case..].iter().filter(|each| each.repeats(&seen)).count();
        seen.fault = state.rule.as_mut().and_then(|rule| rule(&seen, earlier));
        state.seen.push(seen.clone());
        (state.seen.len() - 1, seen)
    }

    fn record_status(&self, id: usize, status: u16) {
        self.state.lock().unwrap().seen[id].status = Some(status);
    }

    async fn until_released(&self, seen: &Recorded) {
        _ = self.held.subscribe().wait_for(|held| !held.is_some_and(|plural| seen.is("WATCH", plural))).await;
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        server: usize,
        mut sender: SendRequest<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let (id, seen) = self.record(&request, server);
        let fault = seen.fault;
        match fault {
            Some(Fault::LoseRequest) => pending().await,
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Fault::Refuse(status)) => return Ok(Response::builder().status(status).body(body(text("no")))?),
            Some(Fault::Throttle(pause)) => {
                return Ok(Response::builder()
                    .status(429)
                    .header(RETRY_AFTER, pause.as_secs())
                    .body(body(text("")))?);
            }
            // A 304 has no body to damage.
            Some(Fault::Damage(_)) => drop(request.headers_mut().remove(IF_NONE_MATCH)),
            Some(Fault::LoseReply) | None => {}
        }
        // Only a watch that resumes can fall behind before it opens.
        if request.uri().query().is_some_and(|query| query.contains("resourceVersion=")) {
            self.until_released(&seen).await;
        }
        let (mut head, reply) = sender.send_request(request).await?.into_parts();
        self.record_status(id, head.status.as_u16());
        let succeeded = head.status.is_success();
        let chunks = reply.into_data_stream().err_into().and_then(move |chunk| {
            let (injector, seen) = (self.clone(), seen.clone());
            async move {
                if is_expiry(&chunk) {
                    injector.record_status(id, 410);
                }
                if succeeded {
                    injector.until_released(&seen).await;
                }
                Ok(chunk)
            }
        });
        head.headers.remove(CONTENT_LENGTH);
        let chunks = match fault {
            Some(Fault::LoseReply) => pending().await,
            Some(Fault::Damage(damage)) if succeeded => damage.apply(chunks.boxed()),
            _ => chunks.boxed(),
        };
        Ok(Response::from_parts(head, body(chunks)))
    }
}

impl Damage {
    /// Each way in which a reply can be cut short or make no sense.
    pub const UNREADABLE: [Self; 4] =
        [Self::Truncated, Self::Reset, Self::Replaced("<html>\n"), Self::Replaced("{}\n")];

    fn apply(self, chunks: Chunks) -> Chunks {
        let half = |chunks: Chunks| chunks.take(1).map_ok(|first| first.slice(..first.len() / 2));
        match self {
            Self::Truncated => half(chunks).boxed(),
            Self::Reset => half(chunks).chain(stream::iter([Err("reset".into())])).boxed(),
            Self::Replaced(other) => chunks.take(1).map_ok(move |_| other.into()).boxed(),
            Self::Oversized => stream::repeat(Bytes::from(vec![b' '; 1 << 20])).take(33).map(Ok).chain(chunks).boxed(),
        }
    }
}

/// Whether it is an ERROR event with the reason `Expired`, in JSON or in protobuf.
fn is_expiry(chunk: &[u8]) -> bool {
    let holds = |bytes: &[u8], word: &str| bytes.windows(word.len()).any(|each| each == word.as_bytes());
    holds(&chunk[..chunk.len().min(16)], "ERROR") && holds(chunk, "Expired")
}

fn text(text: &'static str) -> Chunks {
    stream::iter([Ok(text.into())]).boxed()
}

fn body(chunks: Chunks) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data).boxed())
}
