//! The controller is killed before and after each of its writes.

use serde_json::json;
use sexton_e2e::{LONG_TIMEOUT, wait_within};

use crate::support::{CLAIMS, Fault, Fixture, SERVICES, VOLUMES};

#[tokio::test]
async fn it_converges_though_each_write_kills_it_twice() {
    let mut fixture = Fixture::with_storage().await;
    let mut writes = 0;
    fixture.proxy.script(move |call| {
        writes += usize::from(call.is_write());
        match writes % 2 {
            _ if !call.is_write() => Fault::Pass,
            1 => Fault::KillBefore,
            _ => Fault::KillAfter,
        }
    });
    fixture.run(&[]);
    fixture.service("web", json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
    fixture.until_served("web").await;
    let name = fixture.claim("data", "delete").await;
    fixture.until_bound("data").await;
    assert_eq!(["eipalloc-", "sg-", "vol-"].map(|part| fixture.aws.those(part).len()), [2, 1, 1]);

    fixture.delete(SERVICES, "web").await;
    fixture.until_gone(SERVICES, "web").await;
    fixture.delete(CLAIMS, "data").await;
    fixture.until_gone(VOLUMES, &name).await;
    assert_eq!(fixture.aws.all(), [].into());
    let (writes, kills) = (fixture.proxy.writes(), fixture.proxy.state().kills);
    assert!(kills == writes.len() && kills >= 2 * 15, "{kills}: {writes:?}");
}

/// Kills the controller after its write number `last` from now, and deletes the object while it is dead.
async fn delete_after_crash(fixture: &mut Fixture, collection: &str, last: usize) {
    let (mut writes, kills) = (0, fixture.proxy.state().kills);
    fixture.proxy.script(move |call| {
        writes += usize::from(call.is_write());
        if call.is_write() && writes == last { Fault::KillAfter } else { Fault::Pass }
    });
    match collection {
        SERVICES => drop(fixture.service("it", json!({"sexton/elastic-ips": "allocate"}), json!({})).await),
        _ => drop(fixture.claim("it", "retain").await),
    }
    wait_within(LONG_TIMEOUT, "it is killed", async || fixture.proxy.state().kills > kills).await;
    assert!(
        fixture.get(collection, "it").await["metadata"]["finalizers"].to_string().contains("sexton/"),
        "write {last}"
    );
    fixture.delete(collection, "it").await;
    fixture.until_gone(collection, "it").await;
    assert_eq!(fixture.aws.all(), [].into(), "write {last}");
}

#[tokio::test]
async fn an_owner_that_is_deleted_after_any_write_leaves_nothing() {
    let mut fixture = Fixture::with_storage().await;
    // Without the sweep, which would hide what the finalizer misses.
    fixture.run(&["--controllers=service,volume"]);
    for last in 1..=8 {
        delete_after_crash(&mut fixture, SERVICES, last).await;
    }
    assert_eq!(fixture.proxy.count("CreateListener"), 1, "the last round reached the last write");
    delete_after_crash(&mut fixture, CLAIMS, 1).await;
}
