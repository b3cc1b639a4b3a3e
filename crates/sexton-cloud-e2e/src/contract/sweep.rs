//! `sweep` and `teardown` have the same flags, JSON and exit codes on every cloud.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{Backend, CLAIMS, Call, Fault, Fixture, SERVICES, TestCloud, VOLUMES};

/// The resources of a Service and of a claim, made by a controller that is dead by now.
async fn provision<C: TestCloud>(fixture: &mut Fixture<C>) -> (BTreeSet<String>, BTreeSet<String>, String) {
    fixture.run(&[]);
    fixture.public_service("web").await;
    fixture.until_served("web").await;
    let (of_service, name) = (fixture.all(), fixture.claim("data", "delete").await);
    let of_claim = [fixture.until_bound("data").await].into();
    fixture.kill();
    assert_eq!(of_service.len(), C::RESOURCES_OF_A_SERVICE);
    assert_eq!(fixture.proxy().writes().len(), C::WRITES_OF_A_SERVICE + 1, "{:?}", fixture.proxy().writes());
    (of_service, of_claim, name)
}

pub async fn a_sweep_writes_only_when_it_is_told_to_and_has_read_everything<C: TestCloud>() {
    let mut fixture = Fixture::<C>::with_storage().await;
    let (of_service, of_claim, volume) = provision(&mut fixture).await;
    let (all, delete) = (fixture.all(), "sweep --min-age=0s --delete");
    fixture.proxy().take_calls();
    let report = fixture.report("sweep --min-age=0s --delete --delete-volumes --fail-on-leak");
    assert_eq!((report.status, report.those("live")), (0, all.clone()), "{report:?}");
    let fields = Vec::from_iter(report.json()["resources"][0].as_object().unwrap().keys().cloned());
    assert_eq!(
        BTreeSet::from_iter(fields),
        ["kind", "id", "owner", "ageSeconds", "verdict", "reason"].map(String::from).into()
    );

    for (collection, name) in [(SERVICES, "web"), (CLAIMS, "data"), (VOLUMES, &volume)] {
        fixture.delete(collection, name).await;
        let path = format!("{collection}/{name}");
        fixture.api.send("PATCH", &path, &json!({"metadata": {"finalizers": null}})).await;
        fixture.api.wait_for_deletion(&path).await;
    }
    assert_eq!(fixture.report("sweep --delete --delete-volumes").those("held"), all, "they are too young");
    assert!(fixture.proxy().take_calls().iter().all(|call| !call.is_write()));
    let report = fixture.report("sweep --min-age=0s --fail-on-leak");
    assert_eq!((report.status, report.those("leaked")), (3, all), "{report:?}");

    let reads = fixture.proxy().state().calls.len();
    for failing in 1..=reads {
        let mut calls = 0;
        fixture.proxy().script(move |_| {
            if (calls += 1, calls).1 == failing { Fault::Refuse(C::Backend::DENIED) } else { Fault::Pass }
        });
        fixture.report(delete).assert_refused(C::Backend::DENIED);
    }
    fixture.proxy().script(|_| Fault::Pass);
    assert_eq!(fixture.report("sweep --no-such-flag").status, 2);
    assert_eq!(fixture.proxy().writes(), [""; 0]);

    let report = fixture.report(delete);
    assert_eq!(
        (report.status, report.those("deleted"), fixture.all()),
        (0, of_service, of_claim.clone()),
        "{report:?}"
    );
    let report = fixture.report("sweep --min-age=0s --delete --delete-volumes --fail-on-leak");
    assert_eq!((report.status, report.those("deleted"), fixture.all()), (0, of_claim, [].into()), "{report:?}");
}

pub async fn a_teardown_waits_for_the_servers_to_go_and_survives_a_crash<C: TestCloud>() {
    let mut fixture = Fixture::<C>::with_storage().await;
    let (_, of_claim, _) = provision(&mut fixture).await;
    fixture.cluster.api_server().stop();
    fixture.proxy().take_calls();
    fixture.report("teardown --delete").assert_refused("seems to exist");
    fixture.nodes.iter().for_each(|node| fixture.remove_server(node));
    let report = fixture.report("teardown --fail-on-leak");
    assert_eq!((report.status, report.those("leaked")), (3, fixture.all()), "{report:?}");
    assert_eq!(fixture.proxy().writes(), [""; 0]);

    fixture.proxy().script(|call| if call.is_write() { Fault::KillAfter } else { Fault::Pass });
    let mut crashes = 0;
    while fixture.report_or_die("teardown --delete").await.is_none() {
        crashes += 1;
        assert!(crashes < 10 * C::RESOURCES_OF_A_SERVICE, "{:?}", fixture.proxy().writes());
    }
    assert!(crashes >= C::RESOURCES_OF_A_SERVICE);
    fixture.proxy().script(|_| Fault::Pass);
    fixture.until("only the volume is left", async |fixture| fixture.all() == of_claim).await;
    assert_eq!(fixture.report("teardown --delete --delete-volumes --fail-on-leak").status, 0);
    assert_eq!(fixture.all(), [].into());
}
