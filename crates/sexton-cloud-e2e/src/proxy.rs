//! Stands between a program and its cloud. It records each call, and can refuse it, lose its reply or kill the caller.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process};

use crate::http::{Reply, Request};

pub trait Call: Clone + Send + 'static {
    fn action(&self) -> &str;

    fn is_write(&self) -> bool;
}

/// One cloud's protocol, and the way to what serves it.
pub trait Backend: Send + 'static {
    /// The cloud's codes for a call that is throttled, that fails inside the cloud, and that is not permitted.
    const THROTTLED: &str;
    const FAILED: &str;
    const DENIED: &str;

    type Call: Call;

    fn parse(&mut self, request: Request) -> Self::Call;

    fn forward(&mut self, call: Self::Call) -> Reply;

    fn refusal(call: &Self::Call, code: &str) -> Reply;

    /// The calls that the real cloud would have refused outright. Any of them fails the test.
    fn violations(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What becomes of a call.
pub enum Fault {
    Pass,
    Refuse(&'static str),
    /// It takes effect, and the connection breaks.
    LoseReply,
    KillBefore,
    KillAfter,
    /// The reply has the second text in place of the first.
    Edit(&'static str, &'static str),
}

type Script<Call> = Box<dyn FnMut(&Call) -> Fault + Send>;

pub struct State<B: Backend> {
    /// Every call so far, whatever its fault.
    pub calls: Vec<B::Call>,
    pub kills: usize,
    pub(crate) victim: Option<Pid>,
    script: Script<B::Call>,
    backend: B,
}

impl<B: Backend> Deref for State<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.backend
    }
}

impl<B: Backend> DerefMut for State<B> {
    fn deref_mut(&mut self) -> &mut B {
        &mut self.backend
    }
}

impl<B: Backend> State<B> {
    fn answer(&mut self, request: Request) -> Option<Reply> {
        let call = self.backend.parse(request);
        self.calls.push(call.clone());
        let fault = (self.script)(&call);
        let reply = match fault {
            Fault::Refuse(code) => Some(B::refusal(&call, code)),
            Fault::KillBefore => None,
            _ => Some(self.backend.forward(call)),
        };
        match fault {
            Fault::KillBefore | Fault::KillAfter => {
                self.victim.take().into_iter().for_each(|pid| kill_process(pid, Signal::KILL).unwrap());
                self.kills += 1;
                None
            }
            Fault::LoseReply => None,
            Fault::Edit(old, new) => reply.map(|reply| Reply { body: reply.body.replace(old, new), ..reply }),
            _ => reply,
        }
    }
}

pub struct Proxy<B: Backend> {
    pub address: SocketAddr,
    state: Option<Arc<Mutex<State<B>>>>,
}

impl<B: Backend> Proxy<B> {
    pub fn start(backend: B) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = State { calls: Vec::new(), kills: 0, victim: None, script: Box::new(|_| Fault::Pass), backend };
        let (address, state) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(state)));
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let Some(state) = weak.upgrade() else { return };
                let reply = Request::read(&stream).and_then(|request| state.lock().unwrap().answer(request));
                reply.inspect(|reply| reply.write(&stream));
            }
        });
        Self { address, state: Some(state) }
    }

    pub fn state(&self) -> MutexGuard<'_, State<B>> {
        self.state.as_ref().unwrap().lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn script(&self, script: impl FnMut(&B::Call) -> Fault + Send + 'static) {
        self.state().script = Box::new(script);
    }

    pub fn count(&self, action: &str) -> usize {
        self.state().calls.iter().filter(|call| call.action() == action).count()
    }

    pub fn writes(&self) -> Vec<String> {
        self.state().calls.iter().filter(|call| call.is_write()).map(|call| call.action().into()).collect()
    }

    /// The calls so far, which are then forgotten.
    pub fn take_calls(&self) -> Vec<B::Call> {
        std::mem::take(&mut self.state().calls)
    }
}

impl<B: Backend> Drop for Proxy<B> {
    fn drop(&mut self) {
        let violations = self.state().violations();
        // The thread ends at the first connection after the state has gone.
        self.state = None;
        _ = TcpStream::connect(self.address);
        assert!(violations.is_empty() || std::thread::panicking(), "{violations:#?}");
    }
}
