//! The controller is killed before and after each of its writes.

use serde_json::json;

use crate::support::{CLAIMS, Fate, SERVICES, VOLUMES, World, wait_until};

#[tokio::test]
async fn it_converges_though_each_write_kills_it_twice() {
    let mut world = World::with_storage().await;
    let mut writes = 0;
    world.proxy.script(move |call| {
        writes += usize::from(call.is_write());
        match writes % 2 {
            _ if !call.is_write() => Fate::Pass,
            1 => Fate::KillBefore,
            _ => Fate::KillAfter,
        }
    });
    world.run(&[]);
    world.service("web", json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
    world.until_served("web").await;
    let name = world.claim("data", "delete").await;
    world.until_bound("data").await;
    assert_eq!(["eipalloc-", "sg-", "vol-"].map(|part| world.aws.those(part).len()), [2, 1, 1]);

    world.delete(SERVICES, "web").await;
    world.until_gone(SERVICES, "web").await;
    world.delete(CLAIMS, "data").await;
    world.until_gone(VOLUMES, &name).await;
    assert_eq!(world.aws.all(), [].into());
    let (writes, kills) = (world.proxy.writes(), world.proxy.state().kills);
    assert!(kills == writes.len() && kills >= 2 * 15, "{kills}: {writes:?}");
}

/// Kills the controller after its write number `last` from now, and deletes the object while it is dead.
async fn delete_after_crash(world: &mut World, collection: &str, last: usize) {
    let (mut writes, kills) = (0, world.proxy.state().kills);
    world.proxy.script(move |call| {
        writes += usize::from(call.is_write());
        if call.is_write() && writes == last { Fate::KillAfter } else { Fate::Pass }
    });
    match collection {
        SERVICES => drop(world.service("it", json!({"sexton/elastic-ips": "allocate"}), json!({})).await),
        _ => drop(world.claim("it", "retain").await),
    }
    wait_until("it is killed", async || world.proxy.state().kills > kills).await;
    assert!(
        world.get(collection, "it").await["metadata"]["finalizers"].to_string().contains("sexton/"),
        "write {last}"
    );
    world.delete(collection, "it").await;
    world.until_gone(collection, "it").await;
    assert_eq!(world.aws.all(), [].into(), "write {last}");
}

#[tokio::test]
async fn an_owner_that_is_deleted_after_any_write_leaves_nothing() {
    let mut world = World::with_storage().await;
    // Without the sweep, which would hide what the finalizer misses.
    world.run(&["--controllers=service,volume"]);
    for last in 1..=8 {
        delete_after_crash(&mut world, SERVICES, last).await;
    }
    assert_eq!(world.proxy.count("CreateListener"), 1, "the last round reached the last write");
    delete_after_crash(&mut world, CLAIMS, 1).await;
}
