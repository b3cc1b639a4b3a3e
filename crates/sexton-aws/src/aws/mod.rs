//! Everything that knows AWS: its calls, its errors, and the tags that say whose a resource is.

mod balancing;
mod error;
mod lists;
mod marks;
mod removal;
mod stack;
mod survey;
mod volumes;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use sexton_runtime::Backoff;

pub(crate) use self::balancing::{Site, Subnets};
pub(crate) use self::error::{Cause, Error, Result};
pub(crate) use self::marks::Stamp;
pub(crate) use self::removal::Ties;
pub(crate) use self::stack::Search;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// With the backoff below, about a minute of throttling. A call that fails for any other reason gets fewer.
const THROTTLED_ATTEMPTS: u32 = 12;
const UNANSWERED_ATTEMPTS: u32 = 5;
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// Calls that may make a second resource if repeated. After one of them goes unanswered, the caller looks first.
const CREATES: [&str; 4] = ["AllocateAddress", "CreateListener", "CreateLoadBalancer", "CreateVolume"];

/// One region of one account, as the cluster of one name sees it.
pub(crate) struct Cloud {
    ec2: aws_sdk_ec2::Client,
    classic: aws_sdk_elasticloadbalancing::Client,
    elb: aws_sdk_elasticloadbalancingv2::Client,
    cluster: String,
    counts: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
}

impl Cloud {
    /// Reads the standard variables, profiles and pod identities.
    pub(crate) async fn from_environment(cluster: String) -> anyhow::Result<Self> {
        let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_timeout(CALL_TIMEOUT);
        let config = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build()).load().await;
        ensure!(config.region().is_some(), "no AWS region is set: set AWS_REGION, or name one in the profile");
        // The SDK would repeat a create whose reply was lost.
        let config = config.into_builder().retry_config(RetryConfig::disabled()).build();
        Ok(Self {
            ec2: aws_sdk_ec2::Client::new(&config),
            classic: aws_sdk_elasticloadbalancing::Client::new(&config),
            elb: aws_sdk_elasticloadbalancingv2::Client::new(&config),
            cluster,
            counts: Mutex::default(),
        })
    }

    pub(crate) fn cluster(&self) -> &str {
        &self.cluster
    }

    /// How many calls have ended, by action and outcome.
    pub(crate) fn call_counts(&self) -> BTreeMap<(&'static str, &'static str), u64> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The one place that decides on a retry.
    async fn call<T, E, F>(&self, action: &'static str, send: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let (mut backoff, mut attempts) = (RETRY, 0);
        loop {
            // Boxed, because the SDK's futures are large and each caller would hold its own copy.
            let outcome = Box::pin(send()).await.map_err(|error| Error::of(action, &error));
            let label = outcome.as_ref().map_or_else(|error| error.cause.label(), |_| "ok");
            *self.counts.lock().unwrap_or_else(PoisonError::into_inner).entry((action, label)).or_default() += 1;
            attempts += 1;
            match outcome {
                Err(Error { cause: Cause::Throttled, .. }) if attempts < THROTTLED_ATTEMPTS => {}
                Err(Error { cause: Cause::Unanswered, .. })
                    if attempts < UNANSWERED_ATTEMPTS && !CREATES.contains(&action) => {}
                outcome => return outcome,
            }
            tracing::debug!(action, label, "calling again");
            tokio::time::sleep(backoff.delay()).await;
        }
    }
}
