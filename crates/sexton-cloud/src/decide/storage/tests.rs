use serde_json::{Value, json};

use super::*;
use crate::decide::{Profile, StorageProfile, from_json};

const PROFILE: StorageProfile = Profile::FOR_TEST.storage;
const PROVISIONER: &str = PROFILE.provisioner;
const DELETED: &str = "2026-01-01T00:00:00Z";

fn claim(changes: Value) -> PersistentVolumeClaim {
    let metadata = json!({"uid": "u", "annotations": {STORAGE_PROVISIONER_ANNOTATIONS[0]: PROVISIONER}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    from_json(json!({"metadata": metadata, "spec": spec}), changes)
}

fn volume_spec(spec: Value, class: Value) -> Result<VolumeSpec, String> {
    VolumeSpec::from_claim(
        &claim(json!({"spec": spec})),
        &from_json(json!({"provisioner": PROVISIONER}), class),
        &PROFILE,
    )
}

fn sized(size: &str) -> Value {
    json!({"resources": {"requests": {"storage": size}}})
}

#[test]
fn sizes_round_up_to_gibibytes() {
    for (size, expected) in
        [("1", 1), ("1m", 1), ("1Gi", 1), ("1073741825", 2), ("1500Mi", 2), ("10G", 10), ("1Ti", 1024)]
    {
        assert_eq!(
            volume_spec(sized(size), json!({})).map(|volume_spec| volume_spec.gibibytes),
            Ok(expected),
            "{size}"
        );
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (none, parameter) = (|| json!({}), |name: &str, value: &str| json!({"parameters": {name: value}}));
    let by_rack = json!([{"matchLabelExpressions": [{"key": "rack", "values": ["1"]}]}]);
    let table = [
        (sized("7Ei"), none(), "no volume has the size"),
        (json!({"resources": {"requests": {"storage": "1500Mi"}, "limits": {"storage": "1600Mi"}}}), none(), "limit"),
        (json!({"accessModes": ["ReadWriteMany"]}), none(), "access modes"),
        (json!({"dataSource": {"kind": "VolumeSnapshot", "name": "s"}}), none(), "data source"),
        (json!({"selector": {}}), none(), "selector"),
        (json!({"volumeAttributesClassName": "fast"}), none(), "volumeAttributesClassName"),
        (none(), json!({"provisioner": "other"}), "another provisioner"),
        (none(), parameter("iopsPerGB", "3"), "iopsPerGB is not supported"),
        (none(), json!({"allowedTopologies": by_rack}), "allowedTopologies"),
    ];
    for (spec, class, words) in table {
        let outcome = volume_spec(spec, class);
        assert!(outcome.as_ref().is_err_and(|reason| reason.contains(words)), "{words}: {outcome:?}");
    }
}

#[test]
fn the_zone_is_the_selected_nodes_or_an_allowed_one() {
    let nodes = [("one", "a"), ("two", "b")].map(|(node, zone)| NodeZone { node: node.into(), zone: zone.into() });
    let table = [
        (Some("two"), None, Some("b")),
        (Some("gone"), None, None),
        (None, Some("a"), Some("a")),
        (None, Some("c"), None),
    ];
    for (selected, allowed, expected) in table {
        let terms = allowed
            .map(|zone| [json!({"matchLabelExpressions": [{"key": "topology.kubernetes.io/zone", "values": [zone]}]})]);
        let class = from_json(json!({"provisioner": PROVISIONER}), json!({"allowedTopologies": terms}));
        let claim =
            claim(json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": selected.unwrap_or("")}}}));
        assert_eq!(VolumeSpec::from_claim(&claim, &class, &PROFILE).unwrap().zone(&nodes, "seed").ok(), expected);
    }
}

#[test]
fn a_disk_outside_the_nodes_zones_is_reachable_only_where_the_cloud_allows_that() {
    let nodes = [NodeZone { node: "one".into(), zone: "compute".into() }];
    let table = [
        (true, "storage", &nodes[..], "storage"),
        (false, "storage", &nodes, "compute"),
        (false, "storage", &[], "storage"),
    ];
    for (shares_zones, zone, nodes, expected) in table {
        let (disk, profile) =
            (Disk { zone: zone.into(), ..Disk::default() }, StorageProfile { shares_zones, ..PROFILE });
        let volume = VolumeSpec::default().persistent_volume(&claim(json!({})), &disk, nodes, &profile);
        let terms = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
        assert_eq!(terms[0]["matchExpressions"][0]["values"], json!([expected]));
    }
}

#[test]
fn the_action_for_a_claim_without_a_volume_follows_its_state() {
    let table = [
        (false, false, None, ClaimAction::Provision),
        (true, false, None, ClaimAction::Provision),
        (false, true, None, ClaimAction::Nothing),
        (true, true, None, ClaimAction::DeleteDisks),
        (false, false, Some("other"), ClaimAction::Nothing),
        (true, false, Some("other"), ClaimAction::DeleteDisks),
        (true, true, Some("pvc-u"), ClaimAction::RemoveFinalizer),
    ];
    for (has_finalizer, deleted, bound_to, expected) in table {
        let finalizers = has_finalizer.then_some([FINALIZER]);
        let metadata = json!({"finalizers": finalizers, "deletionTimestamp": deleted.then_some(DELETED)});
        assert_eq!(
            claim_action(&claim(json!({"metadata": metadata, "spec": {"volumeName": bound_to}})), PROVISIONER),
            expected
        );
    }
    assert_eq!(claim_action(&claim(json!({"metadata": {"annotations": null}})), PROVISIONER), ClaimAction::Nothing);
    let deleted = claim(json!({"metadata": {"finalizers": [FINALIZER], "deletionTimestamp": DELETED}}));
    assert_eq!(claim_action(&deleted, "sexton/of-another-cloud"), ClaimAction::Nothing);
}

#[test]
fn a_volume_goes_only_when_its_claim_has_and_its_policy_says_so() {
    let tagged = |policy: &str, state| Disk { reclaim_policy: Some(policy.into()), state, ..Disk::default() };
    let disks = [
        tagged("Delete", DiskState::Available),
        tagged("Retain", DiskState::Available),
        tagged("Delete", DiskState::Deleting),
    ];
    let [scratch, kept, deleting] = disks.each_ref().map(Backing::Owned);
    // Policy, phase, whether it is deleted, and whether its claim exists.
    let table = [
        ("Delete", "Bound", false, true, scratch, ReclaimAction::Nothing),
        ("Delete", "Bound", true, true, scratch, ReclaimAction::Nothing),
        ("Delete", "Released", false, true, scratch, ReclaimAction::Nothing),
        ("Delete", "Bound", false, false, scratch, ReclaimAction::Nothing),
        ("Delete", "Available", false, false, scratch, ReclaimAction::Nothing),
        ("Delete", "Released", false, false, scratch, ReclaimAction::DeleteDisk),
        ("Delete", "Bound", true, false, scratch, ReclaimAction::DeleteDisk),
        ("Delete", "Released", true, false, deleting, ReclaimAction::AwaitDeletion),
        ("Delete", "Released", false, false, Backing::Gone, ReclaimAction::DeletePersistentVolume),
        ("Delete", "Released", true, false, Backing::Gone, ReclaimAction::RemoveFinalizer),
        ("Delete", "Released", true, false, Backing::Unverified, ReclaimAction::KeepDisk),
        ("Delete", "Released", true, false, Backing::Inherited(&disks[0]), ReclaimAction::KeepDisk),
        (
            "Retain",
            "Released",
            true,
            false,
            Backing::Inherited(&disks[0]),
            ReclaimAction::RecordPolicy("Retain".into()),
        ),
        ("Retain", "Bound", false, true, scratch, ReclaimAction::RecordPolicy("Retain".into())),
        ("Retain", "Released", true, false, scratch, ReclaimAction::RecordPolicy("Retain".into())),
        ("Retain", "Released", false, false, kept, ReclaimAction::Nothing),
        ("Retain", "Released", true, false, kept, ReclaimAction::RemoveFinalizer),
    ];
    for (row, (policy, phase, deleted, claim_exists, backing, expected)) in table.into_iter().enumerate() {
        let volume = json!({
            "metadata": {"finalizers": [FINALIZER], "deletionTimestamp": deleted.then_some(DELETED)},
            "spec": {"persistentVolumeReclaimPolicy": policy},
            "status": {"phase": phase},
        });
        assert_eq!(reclaim_action(&from_json(volume, json!({})), claim_exists, backing), expected, "row {row}");
    }
}

#[test]
fn only_a_new_unattached_disk_beside_a_new_one_is_a_duplicate() {
    let now = Timestamp::from_second(1_800_000_000).unwrap();
    type Row = (fn(&mut [Disk; 2]), usize);
    let table: [Row; 6] = [
        (|_| {}, 1),
        (|[chosen, _]| chosen.created = Some(Timestamp::UNIX_EPOCH), 0),
        (|[chosen, _]| chosen.id = "another".into(), 0),
        (|[_, other]| other.created = Some(Timestamp::UNIX_EPOCH), 0),
        (|[_, other]| other.is_copy = true, 0),
        (|[_, other]| other.state = DiskState::Attached, 0),
    ];
    for (row, (change, expected)) in table.into_iter().enumerate() {
        let mut disks = ["chosen", "twin"].map(|id| Disk { id: id.into(), created: Some(now), ..Disk::default() });
        change(&mut disks);
        assert_eq!(duplicates(&disks, "chosen", now).len(), expected, "row {row}");
    }
}
