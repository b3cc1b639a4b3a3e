//! What a sweep knows of one cloud resource.

use std::fmt;

use jiff::Timestamp;

use super::owner::Owner;

/// In the order of deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    LoadBalancer,
    ClassicLoadBalancer,
    TargetGroup,
    SecurityGroup,
    Address,
    Volume,
}

impl Kind {
    pub(crate) fn is_load_balancer(self) -> bool {
        matches!(self, Self::LoadBalancer | Self::ClassicLoadBalancer)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::LoadBalancer => "load-balancer",
            Self::ClassicLoadBalancer => "classic-load-balancer",
            Self::TargetGroup => "target-group",
            Self::SecurityGroup => "security-group",
            Self::Address => "address",
            Self::Volume => "volume",
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub(crate) kind: Kind,
    pub(crate) id: String,
    /// `None` if the resource is not this cluster's. It gets no verdict, but the resources that it uses are held.
    pub(crate) owner: Option<Owner>,
    /// The UID of the cluster's `kube-system`, which only Sexton records.
    pub(crate) cluster_uid: Option<String>,
    pub(crate) vpc_id: Option<String>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) first_seen: Option<Timestamp>,
    /// The ids of the resources that a load balancer uses.
    pub(crate) uses: Vec<String>,
    /// The running instances that it sends traffic to.
    pub(crate) instances: Vec<String>,
    pub(crate) has_healthy_ip_target: bool,
    /// Why it must not be deleted, even if its owner is gone.
    pub(crate) hold: Option<String>,
}

impl Resource {
    pub(crate) fn new(kind: Kind, id: impl Into<String>) -> Self {
        Self {
            kind,
            id: id.into(),
            owner: None,
            cluster_uid: None,
            vpc_id: None,
            created: None,
            first_seen: None,
            uses: Vec::new(),
            instances: Vec::new(),
            has_healthy_ip_target: false,
            hold: None,
        }
    }

    pub(crate) fn hold_if(&mut self, condition: bool, reason: &str) {
        if condition {
            self.hold.get_or_insert_with(|| reason.into());
        }
    }

    /// Whether this load balancer depends on `part`. A common owner counts too, because AWS does not report every
    /// dependency.
    pub(crate) fn depends_on(&self, part: &Self) -> bool {
        let has_same_owner = matches!(
            self.owner,
            Some(Owner::SextonService { .. } | Owner::ProviderService { load_balancer: Some(_), .. })
        ) && self.owner == part.owner;
        self.kind.is_load_balancer()
            && !part.kind.is_load_balancer()
            && (has_same_owner || self.uses.contains(&part.id))
    }
}
