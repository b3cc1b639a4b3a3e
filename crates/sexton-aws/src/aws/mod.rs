//! The AWS layer: API calls, their errors, and the tags that record who owns a resource.

mod delete;
mod describe;
mod error;
mod inventory;
mod load_balancer;
mod marks;
mod provisioner;
mod safeguards;
mod stack;
mod tags;
mod volumes;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use jiff::Timestamp;
use sexton_cloud::cloud::{Calls, Cloud, Deletion, Repeat, Result};
use sexton_cloud::decide::Profile;
use sexton_cloud::decide::resource::Resource;
use sexton_cloud::decide::verdict::{ClusterView, Finding};

use self::delete::SecurityGroupDependencies;
use crate::profile::{PROFILE, SECURITY_GROUP};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

const NOT_IDEMPOTENT: [&str; 4] = ["AllocateAddress", "CreateListener", "CreateLoadBalancer", "CreateVolume"];

/// The clients for one account and region, and the name of the cluster whose resources they manage.
pub(crate) struct Aws {
    ec2: aws_sdk_ec2::Client,
    classic: aws_sdk_elasticloadbalancing::Client,
    elb: aws_sdk_elasticloadbalancingv2::Client,
    cluster: String,
    calls: Calls,
    /// False once AWS has refused it, as it does under a policy that lacks ModifyTargetGroup.
    may_modify_target_groups: Cell<bool>,
}

impl Aws {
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
            calls: Calls::default(),
            may_modify_target_groups: Cell::new(true),
        })
    }

    async fn call<T, E, F>(&self, action: &'static str, send: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let repeat = if NOT_IDEMPOTENT.contains(&action) { Repeat::Unsafe } else { Repeat::Safe };
        self.calls.send(action, repeat, async || send().await.map_err(|error| error::from_sdk(action, &error))).await
    }
}

impl Cloud for Aws {
    const PROFILE: Profile = PROFILE;

    type Dependencies = SecurityGroupDependencies;

    fn calls(&self) -> &Calls {
        &self.calls
    }

    async fn list(&self) -> Result<Vec<Resource>> {
        self.list_resources().await
    }

    async fn add_details(&self, resources: &mut [Resource], candidates: &BTreeSet<String>) -> Result<()> {
        self.add_protection_and_targets(resources, candidates).await
    }

    async fn attribute(&self, resources: &mut [Resource], cluster: Option<&ClusterView>) -> anyhow::Result<()> {
        match cluster {
            Some(cluster) => self.hold_outside_the_nodes_networks(resources, &cluster.servers).await,
            None => Ok(()),
        }
    }

    async fn sign_of_life(&self, findings: &[Finding]) -> Result<Option<String>> {
        self.find_sign_of_life(findings).await
    }

    async fn dependencies(&self, doomed: &[&Resource]) -> Result<SecurityGroupDependencies> {
        let groups = doomed.iter().filter(|each| each.kind == SECURITY_GROUP).map(|each| each.id.clone());
        self.group_dependencies(&Vec::from_iter(groups)).await
    }

    async fn delete(&self, resource: &Resource, dependencies: &SecurityGroupDependencies) -> Result<Deletion> {
        self.delete_resource(resource, dependencies).await.map(|()| Deletion::Done)
    }

    async fn set_first_seen(&self, resource: &Resource, time: Option<Timestamp>) -> Result<()> {
        self.tag_first_seen(resource, time).await
    }
}
