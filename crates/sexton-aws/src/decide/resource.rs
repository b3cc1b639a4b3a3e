//! What a sweep knows of one cloud resource.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::owner::Owner;

/// In the order of deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Balancer,
    ClassicBalancer,
    TargetGroup,
    SecurityGroup,
    Address,
    Volume,
}

impl Kind {
    pub(crate) fn is_balancer(self) -> bool {
        matches!(self, Self::Balancer | Self::ClassicBalancer)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Balancer => "load-balancer",
            Self::ClassicBalancer => "classic-load-balancer",
            Self::TargetGroup => "target-group",
            Self::SecurityGroup => "security-group",
            Self::Address => "address",
            Self::Volume => "volume",
        })
    }
}

impl Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub(crate) kind: Kind,
    pub(crate) id: String,
    /// `None` for what is not this cluster's. It is never judged, but what it uses is held.
    pub(crate) owner: Option<Owner>,
    /// The UID of the cluster's `kube-system`, which only Sexton records.
    pub(crate) cluster_uid: Option<String>,
    pub(crate) network: Option<String>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) first_seen: Option<Timestamp>,
    /// The ids of what a balancer needs.
    pub(crate) uses: Vec<String>,
    /// The running instances that it sends traffic to.
    pub(crate) instances: Vec<String>,
    pub(crate) has_healthy_ip_target: bool,
    /// Why it must stay, whatever has become of its owner.
    pub(crate) hold: Option<String>,
}

impl Resource {
    pub(crate) fn new(kind: Kind, id: impl Into<String>) -> Self {
        Self {
            kind,
            id: id.into(),
            owner: None,
            cluster_uid: None,
            network: None,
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

    /// Whether this balancer needs `part`. Marks count too, since a cloud does not report every tie.
    pub(crate) fn needs(&self, part: &Self) -> bool {
        let made_together =
            matches!(self.owner, Some(Owner::OurService { .. } | Owner::ProviderService { balancer: Some(_), .. }))
                && self.owner == part.owner;
        self.kind.is_balancer() && !part.kind.is_balancer() && (made_together || self.uses.contains(&part.id))
    }
}
