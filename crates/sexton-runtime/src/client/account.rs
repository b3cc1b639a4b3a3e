//! Requests in the name of a ServiceAccount of kube-system, with tokens that the process asks for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::config::AuthInfo;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::identity::{Fingerprint, Identity};
use super::pool::Pool;
use super::{Call, Client, RequestError, Status, Tally, exchange, within_timeout};
use crate::{Backoff, lock};

const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";

/// As long as kube-controller-manager asks for. The server may grant less.
const LIFETIME: Duration = Duration::from_secs(3600);

/// The rest of a token's life is for retries: two minutes even of the shortest that a server grants.
const RENEWAL_SHARE: f64 = 0.8;

/// Every request of the account may be waiting for the token, so this is well below their own timeout.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(20);

/// Quick for a binding that has yet to take effect, and rare once someone has to step in.
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// Stands for a status that would be misread as the object's own, and for a failure without one.
const FAILED_DEPENDENCY: u16 = 424;

impl Client {
    /// A way to act as the ServiceAccount `name` of kube-system. Nothing is sent until it is used.
    #[doc(hidden)]
    pub fn account(&self, name: &'static str, create_if_missing: bool) -> Account {
        Account {
            client: self.clone(),
            name,
            create_if_missing,
            pool: Pool::new(self.0.spawner.clone(), Arc::default()),
            state: Mutex::new(State { token: None, failure: None, backoff: RETRY }),
            renewing: tokio::sync::Mutex::new(None),
        }
    }
}

/// A ServiceAccount's token and connections. Its requests are counted as its client's.
pub struct Account {
    client: Client,
    name: &'static str,
    create_if_missing: bool,
    /// Its own, because the server would prefer the client certificate of the process's connections to a token.
    pool: Pool,
    state: Mutex<State>,
    /// Held while asking for a token, so that many requests share one. It keeps the last way to reach the server.
    renewing: tokio::sync::Mutex<Option<kube::Config>>,
}

struct Token {
    identity: Arc<Identity>,
    /// The process's configuration at the time. Another may trust another authority.
    asked_under: Fingerprint,
    renew_at: Instant,
    expires_at: Instant,
    was_accepted: AtomicBool,
}

struct State {
    token: Option<Arc<Token>>,
    /// The last failure, which stands for every attempt before that time.
    failure: Option<(RequestError, Instant)>,
    backoff: Backoff,
}

impl State {
    fn valid_token(&self, now: Instant) -> Option<Arc<Token>> {
        self.token.clone().filter(|token| now < token.expires_at)
    }

    /// `None` if it is time to ask for a token.
    fn answer(&self, now: Instant, process: Fingerprint) -> Option<Result<Arc<Token>, RequestError>> {
        let failure = self.failure.as_ref().filter(|(_, until)| now < *until);
        match self.valid_token(now) {
            Some(token) if failure.is_some() || (now < token.renew_at && token.asked_under == process) => {
                Some(Ok(token))
            }
            Some(_) => None,
            None => failure.map(|(error, _)| Err(error.clone())),
        }
    }

    fn fail(&mut self, now: Instant, error: RequestError) {
        let pause = match error.status() {
            Some(status) => self.backoff.delay().max(status.retry_after.unwrap_or_default()),
            // A server that is back must not pass for unreachable.
            None => RETRY.clone().delay(),
        };
        self.failure = Some((error, now + pause));
    }
}

impl Account {
    /// As [`Client::send`], but a request that gets 401, and so had no effect, is sent once more with a new token.
    ///
    /// Without a token nothing is sent. The error then has an HTTP status, unless the server is unreachable, and that
    /// status says nothing about the object.
    pub async fn send(&self, call: Call) -> Result<Vec<u8>, RequestError> {
        match self.send_with(self.token().await?, call.clone()).await {
            Err(error) if error.code() == Some(401) => self.send_with(self.token().await?, call).await,
            outcome => outcome,
        }
    }

    async fn send_with(&self, token: Arc<Token>, call: Call) -> Result<Vec<u8>, RequestError> {
        self.client.0.activity.note_request();
        let mut tally = Tally { client: &self.client, verb: call.method, code: None };
        let outcome = within_timeout(async {
            let response = Box::pin(exchange(&self.pool, &token.identity, call)).await;
            tally.code = response.as_ref().map_or_else(RequestError::code, |reply| Some(reply.head.status.as_u16()));
            response?.bytes().await
        });
        let outcome = outcome.await;
        match &outcome {
            Err(error) if error.code() == Some(401) => self.discard(&token, error),
            // The authority may have changed, and the kubeconfig is read again with the next token.
            Err(error @ RequestError::Unreachable(why)) if why.contains("ertificate") => self.discard(&token, error),
            _ if tally.code.is_some() && !token.was_accepted.swap(true, Ordering::Relaxed) => {
                lock(&self.state).backoff.reset();
            }
            _ => {}
        }
        outcome
    }

    fn discard(&self, token: &Arc<Token>, error: &RequestError) {
        let was_current = lock(&self.state).token.take_if(|current| Arc::ptr_eq(current, token)).is_some();
        // A server that takes none of its own tokens would otherwise be asked for one with each request.
        if was_current && !token.was_accepted.load(Ordering::Relaxed) {
            self.fail(within("a new token is not accepted", error.clone()));
        }
    }

    fn fail(&self, error: RequestError) -> RequestError {
        let error = within(&format!("cannot act as the ServiceAccount kube-system/{}", self.name), error);
        tracing::warn!(%error, "cannot get a controller's token, and will try again");
        lock(&self.state).fail(Instant::now(), error.clone());
        error
    }

    async fn token(&self) -> Result<Arc<Token>, RequestError> {
        let process = || lock(&self.client.0.identity).fingerprint;
        let known = |process| lock(&self.state).answer(Instant::now(), process);
        let old = || lock(&self.state).valid_token(Instant::now());
        if let Some(answer) = known(process()) {
            return answer;
        }
        let mut config = match (self.renewing.try_lock().ok(), old()) {
            (Some(config), _) => config,
            (None, Some(token)) => return Ok(token),
            (None, None) => self.renewing.lock().await,
        };
        if let Some(answer) = known(process()) {
            return answer;
        }
        let renewal = tokio::time::timeout(TOKEN_TIMEOUT, Box::pin(self.renew(process(), &mut config))).await;
        match renewal.unwrap_or(Err(RequestError::TimedOut(TOKEN_TIMEOUT))) {
            Ok(token) => {
                tracing::debug!(account = self.name, "got a token");
                let state = &mut *lock(&self.state);
                state.failure = None;
                Ok(state.token.insert(Arc::new(token)).clone())
            }
            Err(error) => {
                let error = self.fail(error);
                old().ok_or(error)
            }
        }
    }

    async fn renew(&self, process: Fingerprint, last: &mut Option<kube::Config>) -> Result<Token, RequestError> {
        let mut config = match self.anonymous_config(process).await {
            Ok(config) => last.insert(config).clone(),
            // The process too goes on with what it last read.
            Err(cause) => last.clone().ok_or_else(|| refusal(FAILED_DEPENDENCY, cause))?,
        };
        let asked_at = Instant::now();
        let reply = match self.request_token().await {
            Err(error) if error.proves_absent(self.name) => {
                self.create().await?;
                self.request_token().await?
            }
            outcome => outcome?,
        };
        if reply.status.token.is_empty() {
            return Err(refusal(FAILED_DEPENDENCY, "the reply holds no token".into()));
        }
        config.auth_info.token = Some(reply.status.token.into());
        let identity = Identity::new(config).await.map_err(|error| refusal(FAILED_DEPENDENCY, error.to_string()))?;
        // Not from the time of expiry, so that the clocks need not agree.
        let lifetime = Duration::from_secs(reply.spec.expiration_seconds).min(LIFETIME);
        Ok(Token {
            identity,
            asked_under: process,
            renew_at: asked_at + lifetime.mul_f64(RENEWAL_SHARE),
            expires_at: asked_at + lifetime,
            was_accepted: AtomicBool::new(false),
        })
    }

    /// The way to the process's server, without anything that says who the process is.
    async fn anonymous_config(&self, process: Fingerprint) -> Result<kube::Config, String> {
        let mut connection = self.client.0.source.lock().await.0.clone();
        let mut config = connection.load().await.map_err(|error| error.to_string())?;
        if Fingerprint::of(&config).route != process.route {
            return Err("the kubeconfig now names another server; restart to use it".into());
        }
        // The token would travel in the clear, and `kubectl proxy` would add its own user's credentials.
        if config.cluster_url.scheme_str() != Some("https") {
            return Err("its token is sent only to an https:// server".into());
        }
        config.auth_info = AuthInfo::default();
        config.headers.retain(|(name, _)| name != "authorization" && !name.as_str().starts_with("impersonate-"));
        Ok(config)
    }

    async fn request_token(&self) -> Result<TokenReply, RequestError> {
        let spec = json!({ "expirationSeconds": LIFETIME.as_secs() });
        let request = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec });
        let call = Call::new("POST", format!("{ACCOUNTS}/{}/token", self.name));
        self.client.get_json(call.body("application/json", request.to_string())).await
    }

    async fn create(&self) -> Result<(), RequestError> {
        if !self.create_if_missing {
            return Err(refusal(FAILED_DEPENDENCY, "it does not exist, and a dry run does not create it".into()));
        }
        let account = json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": self.name } });
        match self.client.send(Call::new("POST", ACCOUNTS).body("application/json", account.to_string())).await {
            Ok(_) => tracing::info!(account = self.name, "created a ServiceAccount in kube-system"),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(within("it does not exist, and cannot be created", error)),
        }
        Ok(())
    }
}

/// Holds a token, so it has no `Debug`.
#[derive(Deserialize)]
struct TokenReply {
    spec: TokenSpec,
    status: TokenStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenSpec {
    expiration_seconds: u64,
}

#[derive(Deserialize)]
struct TokenStatus {
    token: String,
}

fn refusal(code: u16, message: String) -> RequestError {
    RequestError::Refused(Box::new(Status { code, message, subject: None, retry_after: None }))
}

/// Puts an error in its context, in a form that cannot pass for the absence or a change of the caller's object.
fn within(context: &str, error: RequestError) -> RequestError {
    match error {
        RequestError::Unreachable(why) => RequestError::Unreachable(format!("{context}: {why}")),
        RequestError::Refused(status) if matches!(status.code, 401 | 403 | FAILED_DEPENDENCY | 429 | 500..) => {
            let message = format!("{context}: {}", status.message);
            RequestError::Refused(Box::new(Status { message, subject: None, ..*status }))
        }
        other => refusal(FAILED_DEPENDENCY, format!("{context}: {other}")),
    }
}

impl RequestError {
    /// What a GET would have answered, for an account that may only list and whose list lacks the object.
    #[doc(hidden)]
    pub fn absent(plural: &str, name: &str) -> Self {
        let (message, subject) =
            (crate::printable(&format!("{plural} \"{name}\" not found")), (plural.into(), name.into()));
        Self::Refused(Box::new(Status { code: 404, message, subject: Some(subject), retry_after: None }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_renewed_early_and_serves_until_it_expires_if_that_fails() {
        let (start, process) = (Instant::now(), Fingerprint::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let identity = Identity::new(kube::Config::new("http://127.0.0.1".parse().unwrap())).await.unwrap();
        let token =
            Token { identity, asked_under: process, renew_at: at(8), expires_at: at(10), was_accepted: true.into() };
        let mut state = State { token: Some(token.into()), failure: None, backoff: RETRY };
        let serves = |state: &State, seconds| state.answer(at(seconds), process).map(|answer| answer.is_ok());
        assert_eq!([7, 8].map(|seconds| serves(&state, seconds)), [Some(true), None]);

        state.fail(at(8), Status::parse(Some(429), Some(&4.into()), b""));
        assert_eq!([9, 10, 12].map(|seconds| serves(&state, seconds)), [Some(true), Some(false), None]);
    }

    #[test]
    fn a_failure_to_get_a_token_says_nothing_about_the_object() {
        let table = [
            (RequestError::absent("serviceaccounts", "a"), Some(424)),
            (refusal(409, String::new()), Some(424)),
            (refusal(422, String::new()), Some(424)),
            (refusal(403, String::new()), Some(403)),
            (RequestError::TimedOut(TOKEN_TIMEOUT), Some(424)),
            (RequestError::Unreachable(String::new()), None),
        ];
        for (cause, code) in table {
            let error = within("no token", cause);
            assert_eq!((error.code(), error.status().and_then(|status| status.subject.as_ref())), (code, None));
        }
    }
}
