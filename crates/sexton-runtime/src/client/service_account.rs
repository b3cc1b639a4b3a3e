//! Requests in the name of a ServiceAccount of kube-system, with tokens that the process asks for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::config::AuthInfo;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::Client;
use super::call::Call;
use super::credentials::OTHER_SERVER;
use super::error::{RequestError, Status};
use super::exchange::exchange;
use super::pool::Pool;
use super::timeout::{REQUEST_TIMEOUT, with_timeout};
use super::transport::Transport;
use super::transport::fingerprint::Fingerprint;
use crate::backoff::Backoff;
use crate::collection::Collection;
use crate::sync::lock;

const SERVICE_ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";

/// As long as kube-controller-manager asks for. The server may grant less.
const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

/// The rest of a token's life is for retries: two minutes even of the shortest that a server grants.
const RENEW_AT_FRACTION: f64 = 0.8;

/// Every request of the account may be waiting for the token, so this is well below their own timeout.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(20);

/// Starts short for a role binding that is about to take effect, and grows long for one that is missing.
const TOKEN_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// Replaces a status that the caller would take for that of its own object, and is used for failures without one.
const FAILED_DEPENDENCY: u16 = 424;

impl Client {
    /// A client that acts as the ServiceAccount `name` of kube-system. Nothing is sent until it is used.
    #[doc(hidden)]
    pub fn service_account(&self, name: &'static str, create_if_missing: bool) -> ServiceAccountClient {
        ServiceAccountClient {
            client: self.clone(),
            name,
            create_if_missing,
            pool: Pool::new(self.0.spawner.clone(), Arc::default()),
            state: Mutex::new(TokenState { token: None, failure: None, backoff: TOKEN_BACKOFF }),
            renewing: tokio::sync::Mutex::new(None),
        }
    }
}

/// A ServiceAccount's token and connections. Its requests are counted as its client's.
pub struct ServiceAccountClient {
    client: Client,
    name: &'static str,
    create_if_missing: bool,
    /// A separate pool, because the server would prefer the client certificate of the process's connections to a token.
    pool: Pool,
    state: Mutex<TokenState>,
    /// Held while asking for a token, so that many requests share one. It keeps the last usable configuration.
    renewing: tokio::sync::Mutex<Option<kube::Config>>,
}

struct Token {
    transport: Arc<Transport>,
    /// The process's configuration when the token was requested. A new one may trust another CA.
    config_fingerprint: Fingerprint,
    renew_at: Instant,
    expires_at: Instant,
    was_accepted: AtomicBool,
}

struct TokenState {
    token: Option<Arc<Token>>,
    failure: Option<TokenFailure>,
    backoff: Backoff,
}

/// A failed attempt to get a token. No other is made before `until`.
struct TokenFailure {
    error: RequestError,
    until: Instant,
}

impl TokenState {
    fn valid_token(&self, now: Instant) -> Option<Arc<Token>> {
        self.token.clone().filter(|token| now < token.expires_at)
    }

    /// The token or the error to use without asking the server. `None` if it is time to ask.
    fn cached(&self, now: Instant, process: Fingerprint) -> Option<Result<Arc<Token>, RequestError>> {
        let failure = self.failure.as_ref().filter(|failure| now < failure.until);
        match self.valid_token(now) {
            Some(token) if failure.is_some() || (now < token.renew_at && token.config_fingerprint == process) => {
                Some(Ok(token))
            }
            Some(_) => None,
            None => failure.map(|failure| Err(failure.error.clone())),
        }
    }

    fn fail(&mut self, now: Instant, error: RequestError) {
        let pause = match error.status() {
            Some(_) => self.backoff.delay().max(error.retry_after()),
            // A short delay, so that a server which is back is not reported as unreachable.
            None => TOKEN_BACKOFF.clone().delay(),
        };
        self.failure = Some(TokenFailure { error, until: now + pause });
    }
}

impl ServiceAccountClient {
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
        with_timeout(REQUEST_TIMEOUT, async {
            let outcome = exchange(&self.pool, &token.transport, &self.client.0.stats, call).await;
            match &outcome {
                // The kubeconfig is read again with the next token, which also picks up a new certificate authority.
                Err(failure) if failure.suggests_stale_credentials() => self.discard(&token, &failure.error),
                Err(failure) if failure.error.code().is_none() => {}
                _ if !token.was_accepted.swap(true, Ordering::Relaxed) => lock(&self.state).backoff.reset(),
                _ => {}
            }
            outcome.map_err(|failure| failure.error)?.bytes().await
        })
        .await
    }

    fn discard(&self, token: &Arc<Token>, error: &RequestError) {
        let was_current = lock(&self.state).token.take_if(|current| Arc::ptr_eq(current, token)).is_some();
        // A server that takes none of its own tokens would otherwise be asked for one with each request.
        if was_current && !token.was_accepted.load(Ordering::Relaxed) {
            self.fail(with_context("a new token is not accepted", error.clone()));
        }
    }

    fn fail(&self, error: RequestError) -> RequestError {
        let error = with_context(&format!("cannot act as the ServiceAccount kube-system/{}", self.name), error);
        tracing::warn!(%error, "cannot get a controller's token, and will try again");
        lock(&self.state).fail(Instant::now(), error.clone());
        error
    }

    async fn token(&self) -> Result<Arc<Token>, RequestError> {
        let process = || self.client.0.credentials.current().fingerprint;
        let known = |process| lock(&self.state).cached(Instant::now(), process);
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
        match with_timeout(TOKEN_TIMEOUT, Box::pin(self.renew(process(), &mut config))).await {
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
            // Like the process's own client, keep using the last configuration that could be read.
            Err(cause) => last.clone().ok_or_else(|| status_error(FAILED_DEPENDENCY, cause))?,
        };
        let requested_at = Instant::now();
        let reply = match self.request_token().await {
            Err(error) if error.proves_absent_from(&Collection::new("", "v1", "serviceaccounts"), self.name) => {
                self.create().await?;
                self.request_token().await?
            }
            outcome => outcome?,
        };
        if reply.status.token.is_empty() {
            return Err(status_error(FAILED_DEPENDENCY, "the reply holds no token".into()));
        }
        config.auth_info.token = Some(reply.status.token.into());
        let transport =
            Transport::new(config).await.map_err(|error| status_error(FAILED_DEPENDENCY, error.to_string()))?;
        // Not from the time of expiry, so that the clocks need not agree.
        let lifetime = Duration::from_secs(reply.spec.expiration_seconds).min(TOKEN_LIFETIME);
        Ok(Token {
            transport,
            config_fingerprint: process,
            renew_at: requested_at + lifetime.mul_f64(RENEW_AT_FRACTION),
            expires_at: requested_at + lifetime,
            was_accepted: AtomicBool::new(false),
        })
    }

    /// The process's configuration, without its credentials and impersonation.
    async fn anonymous_config(&self, process: Fingerprint) -> Result<kube::Config, String> {
        let mut connection = self.client.0.credentials.connection().await;
        let mut config = connection.load().await.map_err(|error| error.to_string())?;
        if Fingerprint::of(&config).route != process.route {
            return Err(OTHER_SERVER.into());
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
        let spec = json!({ "expirationSeconds": TOKEN_LIFETIME.as_secs() });
        let request = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec });
        let call = Call::new("POST", format!("{SERVICE_ACCOUNTS}/{}/token", self.name));
        self.client.send_for_json(call.json(&request)).await
    }

    async fn create(&self) -> Result<(), RequestError> {
        if !self.create_if_missing {
            return Err(status_error(FAILED_DEPENDENCY, "it does not exist, and a dry run does not create it".into()));
        }
        let account = json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": self.name } });
        match self.client.send(Call::new("POST", SERVICE_ACCOUNTS).json(&account)).await {
            Ok(_) => tracing::info!(account = self.name, "created a ServiceAccount in kube-system"),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(with_context("it does not exist, and cannot be created", error)),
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

fn status_error(code: u16, message: String) -> RequestError {
    RequestError::Refused(Box::new(Status::new(code, message)))
}

/// Adds context to an error, and makes sure that it cannot be read as a 404 or a conflict on the caller's object.
fn with_context(context: &str, error: RequestError) -> RequestError {
    match error {
        RequestError::Unreachable(why) => RequestError::Unreachable(format!("{context}: {why}")),
        RequestError::Refused(status) if matches!(status.code, 401 | 403 | FAILED_DEPENDENCY | 429 | 500..) => {
            let message = format!("{context}: {}", status.message);
            RequestError::Refused(Box::new(Status { message, subject: None, ..*status }))
        }
        other => status_error(FAILED_DEPENDENCY, format!("{context}: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_renewed_early_and_serves_until_it_expires_if_that_fails() {
        let (start, process) = (Instant::now(), Fingerprint::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let transport = Transport::new(kube::Config::new("http://127.0.0.1".parse().unwrap())).await.unwrap();
        let token = Token {
            transport,
            config_fingerprint: process,
            renew_at: at(8),
            expires_at: at(10),
            was_accepted: true.into(),
        };
        let mut state = TokenState { token: Some(token.into()), failure: None, backoff: TOKEN_BACKOFF };
        let serves = |state: &TokenState, seconds| state.cached(at(seconds), process).map(|answer| answer.is_ok());
        assert_eq!([7, 8].map(|seconds| serves(&state, seconds)), [Some(true), None]);

        state.fail(at(8), Status::parse(Some(429), Some(&4.into()), b""));
        assert_eq!([9, 10, 12].map(|seconds| serves(&state, seconds)), [Some(true), Some(false), None]);
    }

    #[test]
    fn a_failure_to_get_a_token_says_nothing_about_the_object() {
        let table = [
            (RequestError::absent("serviceaccounts", "a"), Some(424)),
            (status_error(409, String::new()), Some(424)),
            (status_error(422, String::new()), Some(424)),
            (status_error(403, String::new()), Some(403)),
            (RequestError::TimedOut(TOKEN_TIMEOUT), Some(424)),
            (RequestError::Unreachable(String::new()), None),
        ];
        for (cause, code) in table {
            let error = with_context("no token", cause);
            assert_eq!((error.code(), error.status().and_then(|status| status.subject.as_ref())), (code, None));
        }
    }
}
