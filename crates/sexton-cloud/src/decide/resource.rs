//! What a sweep knows of one cloud resource.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use super::owner::Owner;

/// What the rules need to know of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    LoadBalancer,
    /// Load balancers send traffic through it, so a sign that it is in use is a sign that they are.
    Backend,
    Volume,
    Other,
}

/// A kind of resource. Kinds compare in their cloud's order of deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub order: u8,
    pub name: &'static str,
    pub role: Role,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// Since when a resource exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Created {
    At(Timestamp),
    /// The cloud does not say. It takes the age of what uses it, or else counts from `first_seen`.
    Unknown,
    /// The cloud does not say, and it does not matter: the marks name the UID of an owner that came before it.
    AfterItsOwner,
}

impl From<Option<Timestamp>> for Created {
    fn from(time: Option<Timestamp>) -> Self {
        time.map_or(Self::Unknown, Self::At)
    }
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub kind: Kind,
    pub id: String,
    /// Empty if no controller of this cluster made it. It is then never deleted, and what it uses is held.
    pub owners: Vec<Owner>,
    /// Whether it names the cluster, even if it has no owner. A teardown reports such a resource.
    pub names_cluster: bool,
    pub is_made_by_sexton: bool,
    /// The UID of its cluster's `kube-system`, if its maker records that.
    pub cluster_uid: Option<String>,
    pub network: Option<String>,
    pub created: Created,
    /// When a sweep first found it without an owner.
    pub first_seen: Option<Timestamp>,
    /// What objects in a cluster may call it apart from its id, such as its IP address or DNS name.
    pub aliases: Vec<String>,
    /// Whether other load balancers may have its address. An owner that announces the address has then not moved here.
    pub may_share_address: bool,
    /// The ids of the resources that it needs.
    pub uses: Vec<String>,
    /// The running servers that depend on it. One that is no Node of the cluster is a sign of use.
    pub servers: Vec<String>,
    /// Any other sign that someone uses it, whatever its marks say.
    pub sign_of_use: Option<String>,
    /// Any other reason to keep it.
    pub hold: Option<String>,
    /// A flag that its deletion needs, and that the user did not pass.
    pub needs_flag: Option<&'static str>,
    /// What its cloud needs to remember of it between the listing and the deletion.
    pub detail: Value,
}

impl Resource {
    pub fn new(kind: Kind, id: impl Into<String>) -> Self {
        Self {
            kind,
            id: id.into(),
            owners: Vec::new(),
            names_cluster: false,
            is_made_by_sexton: false,
            cluster_uid: None,
            network: None,
            created: Created::Unknown,
            first_seen: None,
            aliases: Vec::new(),
            may_share_address: false,
            uses: Vec::new(),
            servers: Vec::new(),
            sign_of_use: None,
            hold: None,
            needs_flag: None,
            detail: Value::Null,
        }
    }

    pub fn hold_if(&mut self, condition: bool, reason: &str) {
        if condition {
            self.hold.get_or_insert_with(|| reason.into());
        }
    }

    pub fn in_use_if(&mut self, condition: bool, sign: &str) {
        if condition {
            self.sign_of_use.get_or_insert_with(|| sign.into());
        }
    }

    pub fn is_load_balancer(&self) -> bool {
        self.kind.role == Role::LoadBalancer
    }

    /// Its id and its aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str).filter(|name| !name.is_empty())
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.name.replace('-', " "), self.id)
    }
}
