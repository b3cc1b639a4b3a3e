//! Gaps: the APIs and kinds that a round could not read. A result with a gap proves nothing about them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Catalog, Failure, Name, Resource, Time};

/// During an upgrade, another API server may serve a built-in API that this one lacks. Deletions wait this long for it.
const UPGRADE_TIME: Duration = Duration::from_secs(3600);

/// The same wait while no other server is seen. One that has just started may not have its Lease yet.
const START_UP_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReadGap {
    Discovery(Failure),
    StaleGroup(Name),
    /// A CRD or an APIService that discovery does not list yet.
    Undiscovered(Name),
    /// A CRD that serves no version.
    Unserved(Name),
    /// A built-in API that another server may serve, and until when it is waited for.
    ServedElsewhere(Name, Time),
    /// The same API after that wait. Its APIService is taken to be a leftover, and nothing waits for it.
    Abandoned(Name),
    List(Arc<Resource>, Failure),
    /// A kind that stopped being served while it was read.
    RemovedKind(Failure),
}

pub(super) fn kind_went_away() -> Failure {
    Failure::refused(404, "it went away meanwhile")
}

impl ReadGap {
    /// The API group, or the kind in the core group. One outage can show as different gaps, which share this.
    pub(crate) fn subject(&self) -> &str {
        let name = match self {
            Self::Discovery(_) => return "",
            Self::StaleGroup(api) => return api.split_once('/').map_or(api, |(group, _)| group),
            Self::Undiscovered(name)
            | Self::Unserved(name)
            | Self::ServedElsewhere(name, _)
            | Self::Abandoned(name) => name,
            Self::List(resource, _) => {
                return if resource.group.is_empty() { &resource.plural } else { &resource.group };
            }
            Self::RemovedKind(_) => return "a removed kind",
        };
        name.split_once('.').map_or(name, |(_, group)| group)
    }

    pub(crate) fn holds_owners(&self) -> bool {
        !matches!(self, Self::Abandoned(_))
    }

    /// kube-controller-manager does not wait for a CRD that serves no version either: nobody could empty it.
    pub(crate) fn holds_namespaces(&self) -> bool {
        !matches!(self, Self::Abandoned(_) | Self::Unserved(_))
    }

    /// When the first of these gaps stops being waited for.
    pub(crate) fn first_end(gaps: &[Self]) -> Option<Time> {
        gaps.iter().filter_map(|gap| if let Self::ServedElsewhere(_, until) = gap { Some(*until) } else { None }).min()
    }
}

impl fmt::Display for ReadGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Discovery(failure) => write!(f, "discovery failed: {failure}"),
            Self::StaleGroup(group_version) => write!(f, "the API {group_version} is unavailable"),
            Self::Undiscovered(name) => write!(f, "{name} is not in discovery yet"),
            Self::Unserved(name) => write!(f, "{name} serves no version"),
            Self::ServedElsewhere(name, _) | Self::Abandoned(name) => {
                write!(f, "this API server does not serve the APIService {name}, and another one may")
            }
            Self::List(resource, failure) => write!(f, "{resource} cannot be listed: {failure}"),
            Self::RemovedKind(failure) => write!(f, "a removed kind cannot be listed: {failure}"),
        }
    }
}

/// Finds the gaps in each refresh of discovery.
#[derive(Default)]
pub(super) struct DiscoveryGaps {
    served_elsewhere_since: BTreeMap<Name, Time>,
}

impl DiscoveryGaps {
    pub(super) fn of(&mut self, now: Time, catalog: &Catalog, confirmed: bool) -> Vec<ReadGap> {
        if confirmed {
            self.served_elsewhere_since.retain(|name, _| catalog.served_elsewhere.contains(name));
        }
        let hold = if catalog.has_peers { UPGRADE_TIME } else { START_UP_TIME };
        let elsewhere = catalog.served_elsewhere.iter().map(|name| {
            let until = *self.served_elsewhere_since.entry(name.clone()).or_insert(now) + hold;
            if now < until { ReadGap::ServedElsewhere(name.clone(), until) } else { ReadGap::Abandoned(name.clone()) }
        });
        let stale = catalog.stale.iter().cloned().map(ReadGap::StaleGroup);
        let undiscovered = catalog.undiscovered.iter().cloned().map(ReadGap::Undiscovered);
        stale
            .chain(undiscovered)
            .chain(catalog.unserved.iter().cloned().map(ReadGap::Unserved))
            .chain(elsewhere)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_that_this_server_lacks_holds_for_a_time_that_does_not_start_anew() {
        for (has_peers, seconds, holds) in
            [(false, 29, true), (false, 30, false), (true, 3599, true), (true, 3600, false)]
        {
            let catalog = Catalog { served_elsewhere: vec!["v1.new.k8s.io".into()], has_peers, ..Catalog::default() };
            let mut gaps = DiscoveryGaps::default();
            gaps.of(Time::default(), &catalog, true);
            gaps.of(Time::default(), &Catalog::default(), false);
            let later = gaps.of(Time::from_seconds(seconds), &catalog, true);
            assert_eq!((later[0].holds_owners(), later[0].holds_namespaces()), (holds, holds), "{has_peers} {seconds}");
        }
    }
}
