//! A volume goes only when its policy says so.

use serde_json::json;

use crate::{CLAIMS, Fixture, TestCloud, VOLUMES};

pub async fn each_reclaim_policy_is_carried_out_as_it_stands_at_the_end<C: TestCloud>() {
    let mut fixture = Fixture::<C>::with_storage().await;
    fixture.run(&[]);
    let (mut names, mut ids) = (Vec::new(), Vec::new());
    let claims = [
        ("scratch", "delete"),
        ("kept", "retain"),
        ("rescued", "delete"),
        ("condemned", "retain"),
        ("shared", "delete"),
    ];
    for (claim, class) in claims {
        names.push(fixture.claim(claim, class).await);
        ids.push(fixture.until_bound(claim).await);
    }
    let mut spec = fixture.get(VOLUMES, &names[0]).await["spec"].take();
    assert_eq!(spec["capacity"]["storage"], "2Gi");
    assert!(spec["nodeAffinity"].to_string().contains(C::ZONE));

    fixture.kill();
    (spec["claimRef"], spec["csi"]["volumeHandle"]) = (json!(null), json!(ids[4]));
    fixture.api.create(VOLUMES, json!({"metadata": {"name": "second-holder"}, "spec": spec})).await;
    for (name, policy) in [(&names[2], "Retain"), (&names[3], "Delete")] {
        fixture.patch(VOLUMES, name, json!({"spec": {"persistentVolumeReclaimPolicy": policy}})).await;
    }
    fixture.delete(VOLUMES, &names[2]).await;
    for (claim, _) in claims {
        fixture.delete(CLAIMS, claim).await;
    }
    fixture.run(&[]);
    for gone in [0, 2, 3] {
        fixture.until_gone(VOLUMES, &names[gone]).await;
    }
    fixture.wait_for_event(&names[4], "VolumeKept", "another PersistentVolume").await;
    fixture.delete(VOLUMES, &names[1]).await;
    fixture.until_gone(VOLUMES, &names[1]).await;
    let report = fixture.report("sweep --delete --delete-volumes --min-age=0s");
    assert_eq!(report.those("held"), [ids[1].clone(), ids[2].clone()].into());
    assert_eq!(fixture.all(), [1, 2, 4].map(|kept| ids[kept].clone()).into());
}
