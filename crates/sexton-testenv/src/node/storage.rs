//! Binds claims, to a volume that fits or to a new one, and releases their volumes.

use serde_json::{Value, json};
use sexton_core::Quantity;

use super::pod;
use super::step::{Kind, Step, World, Write};
use crate::json::{is_deleting, items, name, namespace, selects, text, uid};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const PROVISIONER: &str = "simulated.sexton";

pub(super) fn next_for_claim(claim: &Value, world: &impl World) -> Step {
    let (spec, named) = (&claim["spec"], text(&claim["spec"]["volumeName"]));
    if is_deleting(claim) {
        return Step::Done;
    }
    let volumes =
        if named.is_empty() { world.all(Kind::Volume) } else { Vec::from_iter(world.get(Kind::Volume, "", named)) };
    if let Some(volume) = volumes.iter().find(|volume| is_reserved_for(volume, claim)) {
        return bind(claim, volume);
    }
    let class = world.get(Kind::Class, "", text(&spec["storageClassName"])).unwrap_or_default();
    let is_mounted = || {
        let mounts =
            |pod: &Value| namespace(pod) == namespace(claim) && pod::claims(pod).any(|each| each == name(claim));
        world.all(Kind::Pod).iter().any(|pod| mounts(pod))
    };
    if named.is_empty() && class["volumeBindingMode"] == "WaitForFirstConsumer" && !is_mounted() {
        return Step::Blocked(None);
    }
    let fitting = volumes.iter().filter(|volume| fits(volume, claim));
    if let Some(volume) = fitting.min_by_key(|volume| (bytes(&volume["spec"]["capacity"]), name(volume))) {
        return bind(claim, volume);
    }
    // A class need not exist, so that manifests which were written for some real cluster work.
    let wants_existing = !named.is_empty()
        || spec["storageClassName"] == ""
        || spec["selector"].is_object()
        || class["provisioner"] == "kubernetes.io/no-provisioner";
    if wants_existing { Step::Blocked(None) } else { Step::Now(Write::create(Kind::Volume, new_volume(claim, &class))) }
}

fn is_reserved_for(volume: &Value, claim: &Value) -> bool {
    let reference = &volume["spec"]["claimRef"];
    (text(&reference["namespace"]), text(&reference["name"])) == (namespace(claim), name(claim))
        && ["", uid(claim)].contains(&text(&reference["uid"]))
}

fn fits(volume: &Value, claim: &Value) -> bool {
    let (has, wants) = (&volume["spec"], &claim["spec"]);
    has["claimRef"].is_null()
        && !is_deleting(volume)
        && text(&has["storageClassName"]) == text(&wants["storageClassName"])
        && has["volumeMode"] == wants["volumeMode"]
        && items(&wants["accessModes"]).all(|mode| items(&has["accessModes"]).any(|each| each == mode))
        && bytes(&has["capacity"]) >= bytes(&wants["resources"]["requests"])
        && (wants["selector"].is_null() || selects(&wants["selector"], volume))
}

fn bytes(resources: &Value) -> Option<i64> {
    text(&resources["storage"]).parse::<Quantity>().ok()?.rounded_up()
}

fn reference(claim: &Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace(claim), "name": name(claim), "uid": uid(claim) })
}

/// The volume is taken first, so that two claims cannot both get it.
fn bind(claim: &Value, volume: &Value) -> Step {
    let (has, requests) = (&volume["spec"], &claim["spec"]["resources"]["requests"]);
    if has["claimRef"]["uid"] != uid(claim) {
        return Step::Now(Write::patch(Kind::Volume, volume, json!({ "spec": { "claimRef": reference(claim) } })));
    }
    if claim["spec"]["volumeName"] != name(volume) {
        let annotations = json!({ "pv.kubernetes.io/bind-completed": "yes" });
        let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "volumeName": name(volume) } });
        return Step::Now(Write::patch(Kind::Claim, claim, patch));
    }
    if claim["status"]["phase"] == "Bound" && bytes(&has["capacity"]) < bytes(requests) {
        let capacity = json!({ "storage": requests["storage"] });
        return Step::Now(Write::patch(Kind::Volume, volume, json!({ "spec": { "capacity": capacity } })));
    }
    let status = json!({ "phase": "Bound", "capacity": has["capacity"], "accessModes": has["accessModes"] });
    Write::status(Kind::Claim, claim, status).map_or(Step::Done, Step::Now)
}

fn new_volume(claim: &Value, class: &Value) -> Value {
    let (spec, name) = (&claim["spec"], format!("pvc-{}", uid(claim)));
    json!({
        "metadata": { "name": name, "annotations": { PROVISIONED_BY: PROVISIONER } },
        "spec": {
            "claimRef": reference(claim),
            "capacity": { "storage": spec["resources"]["requests"]["storage"] },
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"].as_str().unwrap_or("Delete"),
            "csi": { "driver": PROVISIONER, "volumeHandle": name },
        },
    })
}

pub(super) fn next_for_volume(volume: &Value, world: &impl World) -> Step {
    let enter = |phase: &str| Write::status(Kind::Volume, volume, json!({ "phase": phase }));
    let [its_namespace, its_name, its_uid] =
        ["namespace", "name", "uid"].map(|field| text(&volume["spec"]["claimRef"][field]));
    if its_uid.is_empty() {
        return enter("Available").map_or(Step::Done, Step::Now);
    }
    let is_ours = volume["metadata"]["annotations"][PROVISIONED_BY] == PROVISIONER;
    let goes = is_ours && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete" && !is_deleting(volume);
    let release = enter("Released").or_else(|| goes.then(|| Write::delete(Kind::Volume, volume)));
    match world.get(Kind::Claim, its_namespace, its_name).filter(|claim| uid(claim) == its_uid) {
        Some(claim) => match text(&claim["spec"]["volumeName"]) {
            "" => Step::Blocked(None),
            bound if bound == name(volume) => enter("Bound").map_or(Step::Done, Step::Now),
            _ => release.map_or(Step::Done, Step::Now),
        },
        None => release.map_or(Step::Done, |write| Step::IfClaimIsGone {
            namespace: its_namespace.into(),
            name: its_name.into(),
            uid: its_uid.into(),
            write,
        }),
    }
}
