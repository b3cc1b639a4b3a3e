//! Reads that are whole or fail: every page, and as few calls as AWS allows.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{Address, Filter, Instance, InstanceStateName, NetworkInterface, SecurityGroup, Volume};
use aws_sdk_elasticloadbalancing::types::LoadBalancerDescription;
use aws_sdk_elasticloadbalancingv2::types::{Listener, LoadBalancer, TargetGroup, TargetHealthDescription};

use super::error::allow;
use super::marks::{self, Tags};
use super::{Cause, Cloud, Error, Result};

/// AWS's limits: a page of either API, the values of one EC2 filter, and the resources of one `DescribeTags`.
const ELB_PAGE: i32 = 400;
const EC2_PAGE: i32 = 500;
const FILTER_VALUES: usize = 200;
const TAG_BATCH: usize = 20;

pub(super) fn filter(name: &str, values: &[impl AsRef<str>]) -> Filter {
    Filter::builder().name(name).set_values(Some(values.iter().map(|value| value.as_ref().into()).collect())).build()
}

/// An empty page is not the end; only the lack of a token is.
async fn pages<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<(Option<Vec<T>>, Option<String>)>>,
{
    let (mut all, mut token, mut seen) = (Vec::new(), None, BTreeSet::new());
    loop {
        let (items, next) = page(token).await?;
        all.extend(items.into_iter().flatten());
        token = match next.filter(|next| !next.is_empty()) {
            None => return Ok(all),
            Some(next) if seen.insert(next.clone()) => Some(next),
            Some(_) => return Err(Error::new(Cause::Refused, "a list from AWS repeats a page")),
        };
    }
}

/// One resource that has just gone fails its whole batch, so such a batch is halved until that one is left out.
async fn in_batches<F>(ids: Vec<String>, read: impl Fn(Vec<String>) -> F) -> Result<BTreeMap<String, Tags>>
where
    F: Future<Output = Result<Vec<(String, Tags)>>>,
{
    let (mut found, mut batches) = (BTreeMap::new(), ids.chunks(TAG_BATCH).collect::<Vec<_>>());
    while let Some(batch) = batches.pop() {
        match allow(Cause::NotFound, read(batch.to_vec()).await)? {
            Some(tags) => found.extend(tags),
            None if batch.len() > 1 => batches.extend(batch.chunks(batch.len().div_ceil(2))),
            None => {}
        }
    }
    Ok(found)
}

impl Cloud {
    pub(super) async fn balancers(&self) -> Result<Vec<LoadBalancer>> {
        pages(|marker| async move {
            let request = self.elb.describe_load_balancers().page_size(ELB_PAGE).set_marker(marker);
            let page = self.call("DescribeLoadBalancers", || request.clone().send()).await?;
            Ok((page.load_balancers, page.next_marker))
        })
        .await
    }

    pub(super) async fn classic_balancers(&self) -> Result<Vec<LoadBalancerDescription>> {
        pages(|marker| async move {
            let request = self.classic.describe_load_balancers().page_size(ELB_PAGE).set_marker(marker);
            let page = self.call("DescribeLoadBalancers", || request.clone().send()).await?;
            Ok((page.load_balancer_descriptions, page.next_marker))
        })
        .await
    }

    pub(super) async fn target_groups(&self) -> Result<Vec<TargetGroup>> {
        pages(|marker| async move {
            let request = self.elb.describe_target_groups().page_size(ELB_PAGE).set_marker(marker);
            let page = self.call("DescribeTargetGroups", || request.clone().send()).await?;
            Ok((page.target_groups, page.next_marker))
        })
        .await
    }

    pub(super) async fn listeners(&self, balancer: &str) -> Result<Vec<Listener>> {
        let listed = pages(|marker| async move {
            let request = self.elb.describe_listeners().load_balancer_arn(balancer).set_marker(marker);
            let page = self.call("DescribeListeners", || request.clone().send()).await?;
            Ok((page.listeners, page.next_marker))
        });
        allow(Cause::NotFound, listed.await).map(Option::unwrap_or_default)
    }

    pub(super) async fn targets(&self, group: &str) -> Result<Vec<TargetHealthDescription>> {
        let reply =
            self.call("DescribeTargetHealth", || self.elb.describe_target_health().target_group_arn(group).send());
        Ok(allow(Cause::NotFound, reply.await)?.and_then(|reply| reply.target_health_descriptions).unwrap_or_default())
    }

    /// By ARN. What has gone is left out.
    pub(super) async fn tags(&self, arns: Vec<String>) -> Result<BTreeMap<String, Tags>> {
        in_batches(arns, |batch| async move {
            let request = self.elb.describe_tags().set_resource_arns(Some(batch));
            let reply = self.call("DescribeTags", || request.clone().send()).await?;
            let described = reply.tag_descriptions().iter().filter_map(|each| {
                Some((
                    each.resource_arn.clone()?,
                    marks::collect(each.tags().iter().map(|tag| (tag.key(), tag.value()))),
                ))
            });
            Ok(described.collect())
        })
        .await
    }

    /// By name. What has gone is left out.
    pub(super) async fn classic_tags(&self, names: Vec<String>) -> Result<BTreeMap<String, Tags>> {
        in_batches(names, |batch| async move {
            let request = self.classic.describe_tags().set_load_balancer_names(Some(batch));
            let reply = self.call("DescribeTags", || request.clone().send()).await?;
            let described = reply.tag_descriptions().iter().filter_map(|each| {
                let tags = marks::collect(each.tags().iter().map(|tag| (Some(tag.key()), tag.value())));
                Some((each.load_balancer_name.clone()?, tags))
            });
            Ok(described.collect())
        })
        .await
    }

    pub(super) async fn security_groups(&self, only: Option<Filter>) -> Result<Vec<SecurityGroup>> {
        let request =
            &self.ec2.describe_security_groups().max_results(EC2_PAGE).set_filters(only.map(|only| vec![only]));
        pages(|token| async move {
            let page =
                self.call("DescribeSecurityGroups", || request.clone().set_next_token(token.clone()).send()).await?;
            Ok((page.security_groups, page.next_token))
        })
        .await
    }

    pub(super) async fn addresses(&self) -> Result<Vec<Address>> {
        Ok(self.call("DescribeAddresses", || self.ec2.describe_addresses().send()).await?.addresses.unwrap_or_default())
    }

    pub(super) async fn volumes(&self, only: Filter) -> Result<Vec<Volume>> {
        let request = &self.ec2.describe_volumes().max_results(EC2_PAGE).filters(only);
        let listed = pages(|token| async move {
            let page = self.call("DescribeVolumes", || request.clone().set_next_token(token.clone()).send()).await?;
            Ok((page.volumes, page.next_token))
        });
        Ok(listed
            .await?
            .into_iter()
            .filter(|volume| volume.state().is_none_or(|state| state.as_str() != "deleted"))
            .collect())
    }

    /// Asks by filter, since one unknown id would fail a call that names them.
    pub(super) async fn instances(&self, by: &str, values: &[String]) -> Result<Vec<Instance>> {
        let mut all = Vec::new();
        for batch in values.chunks(FILTER_VALUES) {
            let request = &self.ec2.describe_instances().max_results(EC2_PAGE).filters(filter(by, batch));
            let reservations = pages(|token| async move {
                let page =
                    self.call("DescribeInstances", || request.clone().set_next_token(token.clone()).send()).await?;
                Ok((page.reservations, page.next_token))
            });
            all.extend(reservations.await?.into_iter().flat_map(|each| each.instances.unwrap_or_default()));
        }
        Ok(all)
    }

    pub(super) async fn running_instances(&self, ids: &[String]) -> Result<Vec<Instance>> {
        let mut instances = self.instances("instance-id", ids).await?;
        instances.retain(|each| each.state().and_then(|state| state.name()) == Some(&InstanceStateName::Running));
        Ok(instances)
    }

    /// Those that have any of these security groups.
    pub(super) async fn interfaces(&self, groups: &[String]) -> Result<Vec<NetworkInterface>> {
        let mut all = Vec::new();
        for batch in groups.chunks(FILTER_VALUES) {
            let request =
                &self.ec2.describe_network_interfaces().max_results(EC2_PAGE).filters(filter("group-id", batch));
            let interfaces = pages(|token| async move {
                let send = || request.clone().set_next_token(token.clone()).send();
                let page = self.call("DescribeNetworkInterfaces", send).await?;
                Ok((page.network_interfaces, page.next_token))
            });
            all.extend(interfaces.await?);
        }
        Ok(all)
    }

    pub(super) async fn is_protected(&self, balancer: &str) -> Result<bool> {
        let request = self.elb.describe_load_balancer_attributes().load_balancer_arn(balancer);
        let reply =
            allow(Cause::NotFound, self.call("DescribeLoadBalancerAttributes", || request.clone().send()).await)?;
        let mut attributes = reply.iter().flat_map(|reply| reply.attributes());
        Ok(attributes.any(|each| {
            each.key() == Some("deletion_protection.enabled")
                && each.value().is_some_and(|on| on.eq_ignore_ascii_case("true"))
        }))
    }
}
