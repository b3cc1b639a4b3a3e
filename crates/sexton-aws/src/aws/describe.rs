//! The Describe calls. Each returns every page or fails, and uses as few requests as AWS allows.
//!
//! What EKS Auto Mode manages is hidden unless a call includes managed resources.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{Address, Filter, Instance, InstanceStateName, NetworkInterface, SecurityGroup, Volume};
use aws_sdk_elasticloadbalancing::types::LoadBalancerDescription;
use aws_sdk_elasticloadbalancingv2::types::{Listener, LoadBalancer, TargetGroup, TargetHealthDescription};
use sexton_cloud::cloud::{Error, ErrorKind, Result, ignore};

use super::Aws;
use super::tags::{self, Tags};

/// AWS's limits: a page of either API, the values of one EC2 filter, and the resources of one `DescribeTags`.
const ELB_PAGE_SIZE: i32 = 400;
const EC2_PAGE_SIZE: i32 = 500;
const MAX_FILTER_VALUES: usize = 200;
const TAG_BATCH_SIZE: usize = 20;

pub(super) fn filter(name: &str, values: &[impl AsRef<str>]) -> Filter {
    Filter::builder().name(name).set_values(Some(values.iter().map(|value| value.as_ref().into()).collect())).build()
}

/// Reads pages until one has no token. An empty page does not end the list.
async fn paginate<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Vec<T>>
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
            Some(_) => return Err(Error::new(ErrorKind::Refused, "a list from AWS repeats a page")),
        };
    }
}

/// Reads tags in batches. A resource that was just deleted fails its whole batch, so a failed batch is halved until
/// that resource is left out.
async fn in_batches<F>(ids: Vec<String>, read: impl Fn(Vec<String>) -> F) -> Result<BTreeMap<String, Tags>>
where
    F: Future<Output = Result<Vec<(String, Tags)>>>,
{
    let (mut found, mut batches) = (BTreeMap::new(), ids.chunks(TAG_BATCH_SIZE).collect::<Vec<_>>());
    while let Some(batch) = batches.pop() {
        match ignore(ErrorKind::NotFound, read(batch.to_vec()).await)? {
            Some(tags) => found.extend(tags),
            None if batch.len() > 1 => batches.extend(batch.chunks(batch.len().div_ceil(2))),
            None => {}
        }
    }
    Ok(found)
}

impl Aws {
    pub(super) async fn load_balancers(&self) -> Result<Vec<LoadBalancer>> {
        paginate(|marker| async move {
            let request = self.elb.describe_load_balancers().page_size(ELB_PAGE_SIZE).set_marker(marker);
            let page = self.call("DescribeLoadBalancers", || request.clone().send()).await?;
            Ok((page.load_balancers, page.next_marker))
        })
        .await
    }

    pub(super) async fn classic_load_balancers(&self) -> Result<Vec<LoadBalancerDescription>> {
        paginate(|marker| async move {
            let request = self.classic.describe_load_balancers().page_size(ELB_PAGE_SIZE).set_marker(marker);
            let page = self.call("DescribeLoadBalancers", || request.clone().send()).await?;
            Ok((page.load_balancer_descriptions, page.next_marker))
        })
        .await
    }

    pub(super) async fn target_groups(&self) -> Result<Vec<TargetGroup>> {
        paginate(|marker| async move {
            let request = self.elb.describe_target_groups().page_size(ELB_PAGE_SIZE).set_marker(marker);
            let page = self.call("DescribeTargetGroups", || request.clone().send()).await?;
            Ok((page.target_groups, page.next_marker))
        })
        .await
    }

    pub(super) async fn listeners(&self, load_balancer: &str) -> Result<Vec<Listener>> {
        let listed = paginate(|marker| async move {
            let request = self.elb.describe_listeners().load_balancer_arn(load_balancer).set_marker(marker);
            let page = self.call("DescribeListeners", || request.clone().send()).await?;
            Ok((page.listeners, page.next_marker))
        });
        ignore(ErrorKind::NotFound, listed.await).map(Option::unwrap_or_default)
    }

    pub(super) async fn targets(&self, group: &str) -> Result<Vec<TargetHealthDescription>> {
        let reply =
            self.call("DescribeTargetHealth", || self.elb.describe_target_health().target_group_arn(group).send());
        Ok(ignore(ErrorKind::NotFound, reply.await)?
            .and_then(|reply| reply.target_health_descriptions)
            .unwrap_or_default())
    }

    /// Tags by ARN. Deleted resources are left out.
    pub(super) async fn tags(&self, arns: Vec<String>) -> Result<BTreeMap<String, Tags>> {
        in_batches(arns, |batch| async move {
            let request = self.elb.describe_tags().set_resource_arns(Some(batch));
            let reply = self.call("DescribeTags", || request.clone().send()).await?;
            let described = reply.tag_descriptions().iter().filter_map(|each| {
                Some((
                    each.resource_arn.clone()?,
                    tags::collect(each.tags().iter().map(|tag| (tag.key(), tag.value()))),
                ))
            });
            Ok(described.collect())
        })
        .await
    }

    /// Tags by name. Deleted load balancers are left out.
    pub(super) async fn classic_tags(&self, names: Vec<String>) -> Result<BTreeMap<String, Tags>> {
        in_batches(names, |batch| async move {
            let request = self.classic.describe_tags().set_load_balancer_names(Some(batch));
            let reply = self.call("DescribeTags", || request.clone().send()).await?;
            let described = reply.tag_descriptions().iter().filter_map(|each| {
                let tags = tags::collect(each.tags().iter().map(|tag| (Some(tag.key()), tag.value())));
                Some((each.load_balancer_name.clone()?, tags))
            });
            Ok(described.collect())
        })
        .await
    }

    pub(super) async fn security_groups(&self, only: Option<Filter>) -> Result<Vec<SecurityGroup>> {
        let request =
            &self.ec2.describe_security_groups().max_results(EC2_PAGE_SIZE).set_filters(only.map(|only| vec![only]));
        paginate(|token| async move {
            let page =
                self.call("DescribeSecurityGroups", || request.clone().set_next_token(token.clone()).send()).await?;
            Ok((page.security_groups, page.next_token))
        })
        .await
    }

    pub(super) async fn addresses(&self) -> Result<Vec<Address>> {
        Ok(self.call("DescribeAddresses", || self.ec2.describe_addresses().send()).await?.addresses.unwrap_or_default())
    }

    pub(super) async fn volumes(&self, only: Option<Filter>) -> Result<Vec<Volume>> {
        let request = self.ec2.describe_volumes().include_managed_resources(true).max_results(EC2_PAGE_SIZE);
        let request = &request.set_filters(only.map(|only| vec![only]));
        let listed = paginate(|token| async move {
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
        for batch in values.chunks(MAX_FILTER_VALUES) {
            let request = &self
                .ec2
                .describe_instances()
                .include_managed_resources(true)
                .max_results(EC2_PAGE_SIZE)
                .filters(filter(by, batch));
            let reservations = paginate(|token| async move {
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

    pub(super) async fn interfaces(&self, only: Option<Filter>) -> Result<Vec<NetworkInterface>> {
        let request = self.ec2.describe_network_interfaces().include_managed_resources(true).max_results(EC2_PAGE_SIZE);
        let request = &request.set_filters(only.map(|only| vec![only]));
        paginate(|token| async move {
            let send = || request.clone().set_next_token(token.clone()).send();
            let page = self.call("DescribeNetworkInterfaces", send).await?;
            Ok((page.network_interfaces, page.next_token))
        })
        .await
    }

    /// The network interfaces that have any of these security groups.
    pub(super) async fn interfaces_with(&self, groups: &[String]) -> Result<Vec<NetworkInterface>> {
        let mut all = Vec::new();
        for batch in groups.chunks(MAX_FILTER_VALUES) {
            all.extend(self.interfaces(Some(filter("group-id", batch))).await?);
        }
        Ok(all)
    }

    pub(super) async fn is_protected(&self, load_balancer: &str) -> Result<bool> {
        let request = self.elb.describe_load_balancer_attributes().load_balancer_arn(load_balancer);
        let reply =
            ignore(ErrorKind::NotFound, self.call("DescribeLoadBalancerAttributes", || request.clone().send()).await)?;
        let mut attributes = reply.iter().flat_map(|reply| reply.attributes());
        Ok(attributes.any(|each| {
            each.key() == Some("deletion_protection.enabled")
                && each.value().is_some_and(|on| on.eq_ignore_ascii_case("true"))
        }))
    }
}
