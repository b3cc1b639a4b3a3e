//! How cloud-provider-gcp and ingress-gce name what they make.

use sexton_cloud::decide::owner::is_short_uid;
use sha2::{Digest, Sha256};

const MAX_NAME_LENGTH: usize = 63;

/// In a Service's name, this much is left for its namespace, its name and the protocol.
const SERVICE_NAME_ROOM: usize = 39;

/// A suffix, of which `-fw-ipv6` is the longest, cuts into a name that is full.
const MAX_SUFFIX_LENGTH: usize = 8;

/// Each `cluster` is the part of the name that stands for the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Name<'a> {
    /// Every cluster makes these, so the name proves nothing.
    OfServiceUid {
        short_uid: &'a str,
    },
    /// For all of a cluster's Services or Ingresses.
    Shared {
        cluster: &'a str,
    },
    Service {
        cluster: &'a str,
        protocol: &'a str,
    },
    Ingress {
        cluster: &'a str,
        hash: &'a str,
    },
    /// `key` is `namespace-name`.
    OldIngress {
        cluster: &'a str,
        key: &'a str,
    },
    /// An old name that was cut to length, and has only the start of the cluster's id.
    Cut {
        cluster: &'a str,
    },
    Certificate {
        cluster: &'a str,
    },
    /// An Ingress's backend service and its health check, or an endpoint group.
    Backend {
        cluster: &'a str,
    },
}

pub(crate) fn is_cluster_id(text: &str) -> bool {
    text.len() == 16 && is_hexadecimal(text)
}

pub(crate) fn is_cluster_hash(text: &str) -> bool {
    text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase())
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// ingress-gce's hash: the first eight bytes of a SHA-256, each as one digit in base 36.
pub(crate) fn content_hash(text: &str) -> String {
    Sha256::digest(text).iter().take(8).filter_map(|byte| char::from_digit(u32::from(byte % 36), 36)).collect()
}

/// `salt` is the hash of the cluster's UID for a Service, and the UID itself for an Ingress.
pub(crate) fn object_hash(salt: &str, path: &str) -> String {
    content_hash(&format!("{salt};{}", path.replace('/', ";")))
}

/// Whether ingress-gce would give this name to a resource of the Service at `path`.
pub(crate) fn is_of_service(name: &str, path: &str) -> bool {
    let (Some(Name::Service { cluster, protocol }), Some((namespace, service))) =
        (Name::parse(name), path.split_once('/'))
    else {
        return false;
    };
    let (hash, protocol) =
        (object_hash(cluster, path), if protocol.is_empty() { String::new() } else { format!("{protocol}-") });
    // Both are shortened in proportion, and the namespace gets what rounding leaves over.
    let (room, total) = (SERVICE_NAME_ROOM - protocol.len(), namespace.len() + service.len());
    let kept = |part: &str| part.len().saturating_sub(part.len() * total.saturating_sub(room) / total.max(1) + 1);
    let whole = format!(
        "k8s2-{protocol}{cluster}-{namespace:.0$}-{service:.1$}-{hash}",
        kept(namespace) + 1,
        room.saturating_sub(kept(namespace) + 1)
    );
    let is_cut = name.len() == MAX_NAME_LENGTH && whole.starts_with(&name[..MAX_NAME_LENGTH - MAX_SUFFIX_LENGTH]);
    name.contains(&format!("-{hash}")) || is_cut
}

impl<'a> Name<'a> {
    pub(crate) fn parse(name: &'a str) -> Option<Self> {
        match Vec::from_iter(name.split('-'))[..] {
            [short_uid]
            | [short_uid, "hc"]
            | ["k8s", short_uid, "http", "hc"]
            | ["k8s", "fw", short_uid]
            | ["k8s", "fw", short_uid, "deny"]
                if is_short_uid(short_uid) =>
            {
                Some(Self::OfServiceUid { short_uid })
            }
            ["k8s", cluster, "node"]
            | ["k8s", cluster, "node", "hc"]
            | ["k8s", cluster, "node", "http", "hc"]
            | ["k8s", cluster, "internal", _, "nmv1", _]
            | ["k8s", "ig", "", cluster]
            | ["k8s", "fw", "l7", "", cluster]
                if is_cluster_id(cluster) =>
            {
                Some(Self::Shared { cluster })
            }
            ["k8s", "be", _, "", cluster] if is_cluster_id(cluster) => Some(Self::Backend { cluster }),
            ["k8s", "ssl", .., "", cluster] if is_cluster_id(cluster) => Some(Self::Certificate { cluster }),
            ["k8s", "fw" | "fws" | "tp" | "tps" | "um" | "rm", .., "", cluster] if is_cluster_id(cluster) => {
                Some(Self::OldIngress { cluster, key: name.splitn(3, '-').nth(2)?.rsplit_once("--")?.0 })
            }
            ["k8s", "fw" | "fws" | "tp" | "tps" | "um" | "rm" | "ssl", .., "", end]
                if name.len() == MAX_NAME_LENGTH =>
            {
                Some(Self::Cut { cluster: end.strip_suffix('0').filter(|start| is_hexadecimal(start))? })
            }
            ["k8s1", cluster, _, .., _] if is_cluster_hash(cluster) => Some(Self::Backend { cluster }),
            ["k8s2", "cr", cluster, _, _] if is_cluster_hash(cluster) => Some(Self::Certificate { cluster }),
            ["k8s2", "fr" | "fs" | "tp" | "ts" | "um" | "rm", cluster, _, .., hash] if is_cluster_hash(cluster) => {
                Some(Self::Ingress { cluster, hash })
            }
            ["k8s2", protocol @ ("tcp" | "udp" | "l3"), cluster, _, ..] if is_cluster_hash(cluster) => {
                Some(Self::Service { cluster, protocol })
            }
            ["k8s2", cluster, "l4", "shared", "hc", ref rest @ ..]
                if is_cluster_hash(cluster) && matches!(rest, [] | ["fw"] | ["fw", "ipv6"]) =>
            {
                Some(Self::Shared { cluster })
            }
            ["k8s2", cluster, _, ..] if is_cluster_hash(cluster) => Some(Self::Service { cluster, protocol: "" }),
            _ => None,
        }
    }

    pub(crate) fn cluster(self) -> Option<&'a str> {
        match self {
            Self::OfServiceUid { .. } => None,
            Self::Shared { cluster }
            | Self::Service { cluster, .. }
            | Self::Ingress { cluster, .. }
            | Self::OldIngress { cluster, .. }
            | Self::Cut { cluster }
            | Self::Certificate { cluster }
            | Self::Backend { cluster } => Some(cluster),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_only_if_it_has_a_makers_whole_form() {
        let (short_uid, id, hash) = ("a0123456789abcdef0123456789abcde", "0123456789abcdef", "7kpbhpki");
        assert_eq!(content_hash("kubesystem-uid1"), hash);
        let cut = format!("k8s-um-{}--0123450", "x".repeat(47));
        let table = [
            ("k8s-fw-A-deny", Some(Name::OfServiceUid { short_uid })),
            ("k8s-A-http-hc", Some(Name::OfServiceUid { short_uid })),
            ("A-copy", None),
            ("k8s-ID-node-http-hc", Some(Name::Shared { cluster: id })),
            ("k8s-ID-internal-tcp-nmv1-1234", Some(Name::Shared { cluster: id })),
            ("k8s-fw-l7--ID", Some(Name::Shared { cluster: id })),
            ("k8s-ig", None),
            ("k8s-be-30000--ID", Some(Name::Backend { cluster: id })),
            ("k8s-fw-my-ns-web--ID", Some(Name::OldIngress { cluster: id, key: "my-ns-web" })),
            ("k8s-fw-ns-web--0123", None),
            (&cut, Some(Name::Cut { cluster: "012345" })),
            ("k8s2-K-l4-shared-hc-fw", Some(Name::Shared { cluster: hash })),
            ("k8s2-K-l4-shared-hc-abcd1234", Some(Name::Service { cluster: hash, protocol: "" })),
            ("k8s2-udp-K-ns-web-abcd1234", Some(Name::Service { cluster: hash, protocol: "udp" })),
            ("k8s2-um-K-ns-web-abcd1234", Some(Name::Ingress { cluster: hash, hash: "abcd1234" })),
            ("k8s2-cr-K-a-b", Some(Name::Certificate { cluster: hash })),
            ("gkegw1-abcd-ns-web-abcd1234", None),
        ];
        for (pattern, expected) in table {
            let name = pattern.replace('A', short_uid).replace("ID", id).replace('K', hash);
            assert_eq!(Name::parse(&name), expected, "{pattern}");
        }
    }

    #[test]
    fn a_service_is_recognised_even_if_a_suffix_has_cut_off_its_hash() {
        let (long, other) = (format!("{}/{}", "n".repeat(30), "s".repeat(30)), format!("{}/web", "n".repeat(30)));
        let name = format!("k8s2-7kpbhpki-{}-{}-{}", "n".repeat(20), "s".repeat(19), object_hash("7kpbhpki", &long));
        for name in [name.clone(), format!("{name:.60}-fw"), format!("{name:.55}-fw-ipv6")] {
            assert_eq!([&long, &other].map(|path| is_of_service(&name, path)), [true, false], "{name}");
        }
    }
}
