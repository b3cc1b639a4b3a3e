use super::*;

const UID: &str = "6f0c1d0e-0000-4000-8000-000000000001";
const OURS: &str = "sexton/cluster-name=lab sexton/cluster-uid=c sexton/owner-uid=u";

fn summary(resource: Resource) -> String {
    let owners: Vec<String> = resource.owners.iter().map(ToString::to_string).collect();
    let held = resource.hold.filter(|_| !owners.is_empty()).map_or("", |_| "held ");
    format!("{held}{}", owners.join(", "))
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(Into::into).collect()
}

#[test]
fn what_sexton_writes_never_changes() {
    let owner = OwnerIdentity { cluster_uid: "c".into(), uid: "u".into(), ..OwnerIdentity::default() };
    assert_eq!(SextonMarks::new("lab", &owner).words().join(" "), OURS);
    let longest = OwnerIdentity { cluster_uid: UID.into(), uid: UID.into(), ..owner };
    assert!(SextonMarks::new(&"n".repeat(100), &longest).words().join(" ").len() <= MAX_LENGTH);
}

#[test]
fn a_load_balancer_belongs_to_the_services_in_its_name_and_tags() {
    let (old, about) = (short_uid(UID), "Kubernetes external service ns/old from cluster lab");
    let cut = format!("kube_ingress_lab_ns_{}", "n".repeat(235));
    let table = [
        ("kube_service_lab_ns_web", "", "", "Service ns/web"),
        (
            "kube_service_lab_ns_web",
            "",
            "kube_service_lab_ns_web kube_service_lab_ns_api",
            "Service ns/web, Service ns/api",
        ),
        ("kube_service_lab_ns_web", "", "kube_service_other_ns_api", "held Service ns/web"),
        ("kube_service_lab_ns_web", "", "kube_cluster_id_a kube_cluster_id_b", "held Service ns/web"),
        ("by-hand", "", "kube_service_lab_ns_web", "held Service ns/web"),
        ("kube_service_lab_2_ns_web", "", "", ""),
        ("kube_service_my_lab_ns_web", "", "", ""),
        ("kube_service_lab_ns_Web", "", "", ""),
        ("kube_ingress_lab_ns_web.example", "", "", "Ingress ns/web.example"),
        (&cut, "", "", ""),
        (&old, about, "", "Service ns/old"),
        (&old, "Kubernetes external service ns/old from cluster my lab", "", ""),
        ("by-hand", about, "", ""),
        ("any", "", OURS, "Service u"),
        ("any", "", "sexton/cluster-name=lab sexton/owner-uid=u", ""),
    ];
    for (name, description, tags, expected) in table {
        assert_eq!(summary(load_balancer("lab", "", name, description, &words(tags))), expected, "{name} {tags}");
    }
}

#[test]
fn an_address_or_a_group_belongs_to_the_object_in_its_description() {
    let addresses = [
        ("Floating IP for Kubernetes external service ns/web from cluster lab", "Service ns/web"),
        ("Floating IP for Kubernetes external service ns/web from cluster lab-2", ""),
        ("Floating IP for Kubernetes external service ns/web from cluster my-lab", ""),
        ("Floating IP for Kubernetes ingress web in namespace ns from cluster lab", "Ingress ns/web"),
        (OURS, "Service u"),
    ];
    for (description, expected) in addresses {
        assert_eq!(summary(address("lab", "", description)), expected, "{description}");
    }
    let (name, about) =
        (format!("lb-sg-{UID}-ns-web"), "Security Group for ns/web Service LoadBalancer in cluster lab");
    let groups = [
        (&*name, about, "", "Service ns/web"),
        (&name, "", "", ""),
        ("lb-sg-é", about, "", ""),
        ("kube_ingress_lab_ns_web", "", INGRESS_TAG, "Ingress ns/web"),
        ("kube_ingress_lab_ns_web", "", "", ""),
    ];
    for (name, description, tags, expected) in groups {
        assert_eq!(summary(security_group("lab", "", name, description, &words(tags))), expected, "{name}");
    }
}

#[test]
fn a_volume_needs_all_of_its_makers_marks() {
    let (driver, retained) = ("cinder.csi.openstack.org/cluster=disks", format!("{OURS} sexton/reclaim-policy=Retain"));
    let table = [
        ("pvc-u", DRIVER_DESCRIPTION, driver, "PersistentVolume pvc-u"),
        ("pvc-u", DRIVER_DESCRIPTION, "cinder.csi.openstack.org/cluster=lab", ""),
        ("pvc-u", "Keep this", driver, ""),
        ("renamed", DRIVER_DESCRIPTION, driver, ""),
        ("renamed", "", OURS, "PersistentVolume pvc-u"),
        ("pvc-u", "", &retained, "held PersistentVolume pvc-u"),
    ];
    for (name, description, metadata, expected) in table {
        let marks = SextonMarks::parse(metadata.split(' '));
        assert_eq!(summary(volume(["lab", "disks"], "", name, description, &marks)), expected, "{name} {metadata}");
    }
}
