use serde_json::json;

use super::*;
use crate::decide::from_json;
use crate::decide::verdict::tests::{BACKEND, BALANCER, CONTROLLER, OTHER, PROVIDER};

fn owners() -> LiveOwners {
    let mut owners = LiveOwners::default();
    let named = |name: &str| json!({"metadata": {"namespace": "ns", "name": name, "uid": format!("{name}-uid")}});
    let with_finalizer = |finalizer: &str| json!({"metadata": {"finalizers": [finalizer]}});
    let announcing = |host: &str| json!({"loadBalancer": {"ingress": [{"hostname": host}]}});
    let services: [(&str, Value); 11] = [
        ("plain", json!({"metadata": {"annotations": {"groups": "sg-1, sg-2", "rule": r#"{"arn":"arn:a/b"}"#}}})),
        ("lb", json!({"spec": {"type": "LoadBalancer", "loadBalancerIP": "10.0.0.1"}})),
        ("nlb", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "sexton/nlb"}})),
        ("ours", with_finalizer("sexton/load-balancer")),
        ("provider", with_finalizer(PROVIDER.finalizers[0])),
        ("controller", with_finalizer(CONTROLLER.finalizers[0])),
        ("node-port", json!({"metadata": {"annotations": {"type": "external"}}})),
        ("moved", json!({"spec": {"type": "LoadBalancer"}, "status": announcing("new.example")})),
        ("aliased", json!({"spec": {"type": "LoadBalancer"}, "status": announcing("unlisted.example")})),
        ("external", json!({"spec": {"externalName": "far.example."}})),
        ("applied", json!({"metadata": {"annotations": {LAST_APPLIED: "sg-old"}}})),
    ];
    for (name, changes) in services {
        owners.add_service(&from_json(named(name), changes), "sexton/nlb");
    }
    owners.add_ingress(&from_json(named("web"), with_finalizer("group.ingress.k8s.aws/shop")));
    owners.add_ingress(&from_json(named("new"), json!({"metadata": {"annotations": {GROUP_ANNOTATION: "blog"}}})));
    owners.add_ingress(&from_json(named("joined"), json!({"status": announcing("new.example")})));
    owners.add_claim(&from_json(named("data"), json!({})));
    for source in [
        json!({"csi": {"driver": "any", "volumeHandle": "vol-csi"}}),
        json!({"awsElasticBlockStore": {"volumeID": "aws://zone/vol-old"}}),
        json!({"cinder": {"volumeID": "vol-cinder"}}),
    ] {
        owners.add_volume(&from_json(named("pv"), json!({"spec": source})));
    }
    owners
}

fn service(maker: &'static ServiceMaker, path: &str, short_uid: Option<&str>) -> Owner {
    Owner::Service { maker, path: Some(path.into()).filter(|_| !path.is_empty()), short_uid: short_uid.map(Into::into) }
}

#[test]
fn a_resource_is_live_while_its_owner_wants_it_or_any_object_names_it() {
    let ours = |uid: &str| Owner::SextonService { uid: uid.into(), path: Some("ns/nlb".into()) };
    let (claim, ingress) =
        (|volume: &str| Owner::Claim { volume: volume.into() }, |path: &str| Owner::Ingress { path: path.into() });
    let (group, gone) = (|name: &str| Owner::IngressGroup { name: name.into() }, || ingress("ns/gone"));
    let table = [
        (ours("nlb-uid"), BALANCER, "", true),
        (ours("ours-uid"), BALANCER, "", true),
        (ours("lb-uid"), BALANCER, "", false),
        (ours("earlier-uid"), BALANCER, "", false),
        (service(&PROVIDER, "ns/lb", None), BALANCER, "", true),
        (service(&PROVIDER, "ns/lb", Some("albuid")), BALANCER, "", true),
        (service(&PROVIDER, "", Some("albuid")), OTHER, "", true),
        (service(&PROVIDER, "", Some("aearlier")), OTHER, "", false),
        (service(&PROVIDER, "ns/lb", Some("aearlier")), BALANCER, "", false),
        (service(&PROVIDER, "ns/provider", None), BALANCER, "", true),
        (service(&PROVIDER, "ns/controller", None), BALANCER, "", false),
        (service(&PROVIDER, "ns/node-port", None), BALANCER, "", false),
        (service(&PROVIDER, "other/lb", None), BALANCER, "", false),
        (service(&CONTROLLER, "ns/controller", None), BALANCER, "", true),
        (service(&CONTROLLER, "ns/node-port", None), BALANCER, "", true),
        (service(&CONTROLLER, "ns/plain", None), BALANCER, "", false),
        (ingress("ns/web"), BALANCER, "", true),
        (gone(), BALANCER, "", false),
        (group("shop"), BALANCER, "", true),
        (group("blog"), BALANCER, "", true),
        (group("web"), BALANCER, "", false),
        (claim("pvc-data-uid"), OTHER, "vol-new", true),
        (claim("pvc-gone"), OTHER, "vol-csi", true),
        (claim("pvc-gone"), OTHER, "vol-old", true),
        (claim("pvc-gone"), OTHER, "vol-cinder", true),
        (claim("pvc-gone"), OTHER, "vol-new", false),
        // Named by an object that is not its owner.
        (gone(), BALANCER, "Unlisted.example", true),
        (gone(), BALANCER, "far.example", true),
        (gone(), OTHER, "sg-2", true),
        (gone(), BACKEND, "arn:a/b", true),
        (gone(), OTHER, "sg-old", false),
        (gone(), OTHER, "10.0.0.1", true),
        (gone(), BALANCER, "10.0.0.1", false),
        // The owner announces another load balancer, which the controller made.
        (ingress("ns/joined"), BALANCER, "old.example", false),
        (ingress("ns/joined"), BACKEND, "", false),
        (service(&PROVIDER, "ns/moved", None), BACKEND, "", false),
        (service(&CONTROLLER, "ns/moved", None), BALANCER, "old.example", false),
        (service(&CONTROLLER, "ns/moved", None), BACKEND, "", true),
        (service(&PROVIDER, "ns/aliased", None), BALANCER, "old.example", true),
    ];
    let made = |owner, kind, id: &str| Resource { owners: vec![owner], ..Resource::new(kind, id) };
    let index = LoadBalancerIndex::new(&[made(service(&CONTROLLER, "ns/moved", None), BALANCER, "new.example")]);
    let owners = owners();
    for (owner, kind, id, present) in table {
        let state = owners.state_of(&made(owner.clone(), kind, id), &index);
        assert_eq!(matches!(state, OwnerState::Present(_)), present, "{owner:?} {kind} {id}: {state:?}");
    }
}

#[test]
fn a_shared_load_balancer_lives_while_any_owner_does() {
    let owners_of = |paths: [&str; 2]| paths.map(|path| service(&PROVIDER, path, None)).into();
    let state = |paths| {
        let shared = Resource { owners: owners_of(paths), ..Resource::new(BALANCER, "shared") };
        owners().state_of(&shared, &LoadBalancerIndex::default())
    };
    assert!(matches!(state(["ns/gone", "ns/lb"]), OwnerState::Present(_)));
    assert!(matches!(state(["ns/gone", "ns/plain"]), OwnerState::Gone(_)));
}
