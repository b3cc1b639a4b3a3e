//! The AWS layer: API calls, their errors, and the tags that record who owns a resource.

mod delete;
mod describe;
mod error;
mod inventory;
mod load_balancer;
mod stack;
mod tags;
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

pub(crate) use self::delete::SecurityGroupDependencies;
pub(crate) use self::error::{Error, ErrorKind, Result};
pub(crate) use self::load_balancer::{StackWriter, SubnetIds, Subnets};
pub(crate) use self::stack::SearchScope;
pub(crate) use self::tags::OwnerTags;
pub(crate) use self::volumes::{CreateVolume, FoundDisk};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// With the backoff below, this is about a minute of throttling.
const THROTTLED_ATTEMPTS: u32 = 12;
const UNANSWERED_ATTEMPTS: u32 = 5;
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));

/// Calls that are not idempotent. If a reply is lost they are not retried: the caller reads the current state first.
const NOT_IDEMPOTENT: [&str; 4] = ["AllocateAddress", "CreateListener", "CreateLoadBalancer", "CreateVolume"];

/// What calls are counted by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallLabels {
    pub(crate) action: &'static str,
    pub(crate) outcome: &'static str,
}

/// The clients for one account and region, and the name of the cluster whose resources they manage.
pub(crate) struct Cloud {
    ec2: aws_sdk_ec2::Client,
    classic: aws_sdk_elasticloadbalancing::Client,
    elb: aws_sdk_elasticloadbalancingv2::Client,
    cluster: String,
    counts: Mutex<BTreeMap<CallLabels, u64>>,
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
    pub(crate) fn call_counts(&self) -> BTreeMap<CallLabels, u64> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Sends a request. This is the only place that retries.
    async fn call<T, E, F>(&self, action: &'static str, send: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let (mut backoff, mut attempts) = (RETRY_BACKOFF, 0);
        loop {
            // Boxed, because the SDK's futures are large and each caller would hold its own copy.
            let outcome = Box::pin(send()).await.map_err(|error| Error::from_sdk(action, &error));
            let label = outcome.as_ref().map_or_else(|error| error.kind.label(), |_| "ok");
            *self
                .counts
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(CallLabels { action, outcome: label })
                .or_default() += 1;
            attempts += 1;
            match outcome {
                Err(Error { kind: ErrorKind::Throttled, .. }) if attempts < THROTTLED_ATTEMPTS => {}
                Err(Error { kind: ErrorKind::Unanswered, .. })
                    if attempts < UNANSWERED_ATTEMPTS && !NOT_IDEMPOTENT.contains(&action) => {}
                outcome => return outcome,
            }
            tracing::debug!(action, label, "retrying");
            tokio::time::sleep(backoff.delay()).await;
        }
    }
}
