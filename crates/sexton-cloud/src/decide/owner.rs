//! What a cloud resource was created for. Each cloud reads this from its makers' marks.

use std::cmp::Ordering;
use std::fmt;
use std::rc::Rc;

use super::live_owners::LiveOwners;

/// A controller that creates resources for Services. It keeps them while the Service is a LoadBalancer, has one of these
/// finalizers, or has one of these annotations with its value.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceMaker {
    pub finalizers: &'static [&'static str],
    pub annotations: &'static [(&'static str, &'static str)],
}

/// Each `path` is `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    SextonService {
        uid: String,
        path: Option<String>,
    },
    /// Another controller's Service. Its marks give the path, the [`short_uid`] or both.
    Service {
        maker: &'static ServiceMaker,
        path: Option<String>,
        short_uid: Option<String>,
    },
    Ingress {
        path: String,
    },
    IngressGroup {
        name: String,
    },
    /// Whichever Services, Ingresses or bindings meet a condition, for marks that do not give an owner's name.
    Any(Condition),
    /// A shared resource, which is live while any load balancer uses it.
    LoadBalancers,
    /// An owner that a sweep cannot look up, such as a Gateway.
    Untracked {
        what: String,
    },
    /// The claim whose volume has this name.
    Claim {
        volume: String,
    },
    /// A server, whose state the cloud knows and the cluster does not.
    Server {
        id: String,
        exists: bool,
    },
}

/// Conditions compare by what they say.
#[derive(Clone)]
pub struct Condition {
    pub what: String,
    pub is_met: Rc<dyn Fn(&LiveOwners) -> bool>,
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.what.fmt(f)
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.what == other.what
    }
}

impl Eq for Condition {}

impl PartialOrd for Condition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Condition {
    fn cmp(&self, other: &Self) -> Ordering {
        self.what.cmp(&other.what)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SextonService { uid, path } => write!(f, "Service {}", path.as_ref().unwrap_or(uid)),
            Self::Service { path, short_uid, .. } => {
                write!(f, "Service {}", path.as_deref().or(short_uid.as_deref()).unwrap_or_default())
            }
            Self::Ingress { path } => write!(f, "Ingress {path}"),
            Self::IngressGroup { name } => write!(f, "Ingress group {name}"),
            Self::LoadBalancers => f.write_str("its load balancers"),
            Self::Untracked { what } | Self::Any(Condition { what, .. }) => f.write_str(what),
            Self::Claim { volume } => write!(f, "PersistentVolume {volume}"),
            Self::Server { id, .. } => write!(f, "server {id}"),
        }
    }
}

/// `a` and a UID without its dashes, cut to 32 characters: the name that Kubernetes suggests to a cloud provider.
pub fn short_uid(uid: &str) -> String {
    "a".chars().chain(uid.chars().filter(|character| *character != '-')).take(32).collect()
}

pub fn is_short_uid(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Accepts only a valid `namespace/name`. Any other text names no object, so its owner would always look deleted.
pub fn parse_path(text: &str) -> Option<String> {
    let is_name = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte))
    };
    text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name)).map(|_| text.into())
}
