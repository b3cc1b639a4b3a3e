//! The tags that Sexton writes.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{self as ec2, Filter, ResourceType};
use aws_sdk_elasticloadbalancingv2::types as elb;
use sexton_cloud::decide::OwnerIdentity;

use super::describe::filter;

pub(super) type Tags = BTreeMap<String, String>;

pub(super) const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";
pub(super) const SERVICE: &str = "kubernetes.io/service-name";
pub(super) const CLUSTER_UID: &str = "sexton/cluster-uid";
pub(super) const OWNER_UID: &str = "sexton/owner-uid";
pub(super) const FIRST_SEEN: &str = "sexton/first-seen";
pub(super) const RECLAIM_POLICY: &str = "sexton/reclaim-policy";

/// On a load balancer: its allocation ids, separated by spaces. The key says whether Sexton or the user allocated them.
pub(super) const ALLOCATED: &str = "sexton/allocated-addresses";
pub(super) const SUPPLIED: &str = "sexton/supplied-addresses";

/// Each of the SDK's crates has a tag type of its own.
pub(super) fn collect<'a>(pairs: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Tags {
    pairs.filter_map(|(key, value)| Some((key?.into(), value.unwrap_or_default().into()))).collect()
}

pub(super) fn from_ec2(tags: &[ec2::Tag]) -> Tags {
    collect(tags.iter().map(|tag| (tag.key(), tag.value())))
}

pub(super) fn cluster_key(cluster: &str) -> String {
    format!("{CLUSTER_PREFIX}{cluster}")
}

/// The tags that all of one owner's resources get as they are created.
#[derive(Clone, Debug)]
pub(crate) struct OwnerTags(Tags);

impl OwnerTags {
    pub(crate) fn new(cluster: &str, OwnerIdentity { cluster_uid, uid, .. }: &OwnerIdentity) -> Self {
        Self(Tags::new()).with(&cluster_key(cluster), "owned").with(CLUSTER_UID, cluster_uid).with(OWNER_UID, uid)
    }

    pub(crate) fn for_service(self, namespace: &str, name: &str) -> Self {
        self.with(SERVICE, &format!("{namespace}/{name}"))
    }

    pub(super) fn with(mut self, key: &str, value: &str) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    pub(super) fn owner_uid(&self) -> &str {
        self.0.get(OWNER_UID).map_or("", String::as_str)
    }

    pub(super) fn for_ec2(&self, kind: ResourceType) -> ec2::TagSpecification {
        let tags = self.0.iter().map(|(key, value)| ec2::Tag::builder().key(key).value(value).build());
        ec2::TagSpecification::builder().resource_type(kind).set_tags(Some(tags.collect())).build()
    }

    pub(super) fn for_elb(&self) -> Option<Vec<elb::Tag>> {
        Some(self.0.iter().map(|(key, value)| elb::Tag::builder().key(key).value(value).build()).collect())
    }

    /// An EC2 filter for the owner's UID. It does not check the cluster, so check each result with [`Self::matches`].
    pub(super) fn owner_filter(&self) -> Filter {
        filter(&format!("tag:{OWNER_UID}"), &[self.owner_uid()])
    }

    /// Whether `tags` name the same cluster and owner.
    pub(super) fn matches(&self, tags: &Tags) -> bool {
        let names_owner = |key: &str| key.starts_with(CLUSTER_PREFIX) || [CLUSTER_UID, OWNER_UID].contains(&key);
        self.0.iter().filter(|(key, _)| names_owner(key)).all(|(key, value)| tags.get(key) == Some(value))
    }
}
