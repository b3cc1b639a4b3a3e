//! The resources that are named after a Service's UID. Every cluster of a project makes such names, so "no such Service
//! here" proves nothing. All resources of one UID belong to the cluster that any of them is tied to.

use std::collections::BTreeMap;

use sexton_cloud::decide::owner::Owner;

use super::ingress_gce::described_service;
use super::names::Name;
use super::{Entry, Evidence, MAKER};
use crate::api::Item;
use crate::link::Link;
use crate::profile::{EARLY_FIREWALL, FIREWALL};

#[derive(Clone, PartialEq)]
enum Tie {
    None,
    Ours,
    /// To another cluster's name.
    Foreign,
    /// To an instance that is not ours.
    Stranger(String),
}

fn tie(item: &Item, evidence: &Evidence<'_>) -> Tie {
    let Evidence { identity, instances, cluster, project, .. } = evidence;
    let links = item.links();
    let mut named = links.iter().filter_map(|link| Name::parse(link.name())?.cluster());
    if let Some(named) = named.next() {
        return if identity.is_named_by(named) { Tie::Ours } else { Tie::Foreign };
    }
    let is_node = |server: &String| cluster.is_some_and(|cluster| cluster.servers.contains(server));
    let members = links.iter().filter(|link| link.collection() == "instances").map(Link::server);
    let members: Vec<String> = members.filter(|server| instances.contains_key(server)).collect();
    // Tags are ours only among this project's instances, and only in the nodes' network.
    let is_in_reach = item.link.project() == *project
        && (cluster.is_none()
            || evidence
                .targets_of(item)
                .any(|(server, each)| is_node(server) && each.network == item.link_in("network")));
    if members.iter().any(is_node)
        || is_in_reach && item.texts("/targetTags").any(|tag| identity.node_tags.contains(tag))
    {
        return Tie::Ours;
    }
    let targets: Vec<String> = evidence.targets_of(item).map(|(server, _)| server.clone()).collect();
    let strangers = if targets.iter().any(is_node) { members } else { [members, targets].concat() };
    strangers.into_iter().next().map_or(Tie::None, Tie::Stranger)
}

/// Returns a sign that another cluster runs in the project, if there is one.
pub(super) fn add_owners(entries: &mut [Entry<'_>], evidence: &Evidence<'_>) -> Option<String> {
    let mut groups = BTreeMap::<String, Vec<&mut Entry<'_>>>::new();
    for entry in entries {
        if let Some(Name::OfServiceUid { short_uid }) = Name::parse(entry.item.link.name()) {
            groups.entry(short_uid.into()).or_default().push(entry);
        }
    }
    let mut neighbour = None;
    for (short_uid, group) in groups {
        let ties: Vec<Tie> = group.iter().map(|entry| tie(&entry.item, evidence)).collect();
        let stranger = ties.iter().find_map(|tie| if let Tie::Stranger(server) = tie { Some(server) } else { None });
        let is_here = group.iter().any(|entry| entry.item.link.project() == evidence.project);
        if ties.contains(&Tie::Ours) || is_here && stranger.is_none() && !ties.contains(&Tie::Foreign) {
            add_owner(short_uid, group, &ties, evidence);
        } else if let Some(server) = stranger {
            neighbour =
                Some(format!("the load balancer {short_uid} serves {server}, which is no node of this cluster"));
        }
    }
    neighbour
}

fn add_owner(short_uid: String, group: Vec<&mut Entry<'_>>, ties: &[Tie], evidence: &Evidence<'_>) {
    let path = group.iter().find_map(|entry| described_service(&entry.item));
    let owner = Owner::Service { maker: &MAKER, path, short_uid: Some(short_uid) };
    let proofs = group.iter().zip(ties).filter(|(_, tie)| **tie == Tie::Ours);
    let proofs: Vec<(_, String)> = proofs.map(|(entry, _)| (entry.resource.kind, entry.resource.id.clone())).collect();
    let last_proof = proofs.iter().max();
    for (Entry { resource, .. }, tie) in group.into_iter().zip(ties) {
        resource.owners.push(owner.clone());
        resource.names_cluster = true;
        resource.hold_if(ties.contains(&Tie::Foreign), "it is tied to another cluster too");
        let Some((kind, proof)) = last_proof else {
            evidence.hold_unproved(resource);
            continue;
        };
        if *tie != Tie::Ours && resource.kind == FIREWALL {
            resource.kind = EARLY_FIREWALL;
        }
        // The proof goes last, or a crash would leave the rest unprovable. An address that a Service has taken over stays.
        let is_taken = evidence.cluster.is_some_and(|cluster| cluster.owners.reference_to(resource).is_some());
        if resource.kind < *kind && !is_taken {
            resource.uses.push(proof.clone());
        }
    }
}
