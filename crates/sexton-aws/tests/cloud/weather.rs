//! What AWS does on an ordinary day: it shows writes late, throttles, loses replies and pages oddly.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{CLAIMS, Fate, SERVICES, VOLUMES, World};

async fn come_and_go(world: &mut World) {
    world.run(&["--controllers=service,volume"]);
    world.service("web", json!({"sexton/elastic-ips": "allocate"}), json!({})).await;
    let name = world.claim("data", "delete").await;
    let id = world.until_bound("data").await;
    world
        .until("there is one of each", async |world| {
            world.serves("web", &world.nodes).await
                && ["eipalloc-", "sg-"].map(|part| world.aws.those(part).len()) == [2, 1]
                && world.aws.those("vol-") == [id.clone()]
        })
        .await;
    world.delete(SERVICES, "web").await;
    world.delete(CLAIMS, "data").await;
    world.until_gone(SERVICES, "web").await;
    world.until_gone(VOLUMES, &name).await;
    assert_eq!(world.aws.all(), [].into());
}

#[tokio::test]
async fn a_write_that_shows_late_is_not_made_twice() {
    let mut world = World::with_storage().await;
    world.proxy.state().lag = 2;
    come_and_go(&mut world).await;
    let creates = ["CreateLoadBalancer", "CreateListener", "CreateVolume", "AllocateAddress"];
    assert_eq!(creates.map(|action| world.proxy.count(action)), [1, 1, 1, 2]);
}

#[tokio::test]
async fn what_a_lost_reply_made_twice_is_removed() {
    let mut world = World::with_storage().await;
    world.proxy.state().lag = 2;
    let mut seen = BTreeSet::new();
    world.proxy.script(move |call| {
        if call.is_write() && seen.insert(call.action().to_owned()) { Fate::LoseReply } else { Fate::Pass }
    });
    come_and_go(&mut world).await;
    assert_eq!(["CreateLoadBalancer", "CreateVolume"].map(|action| world.proxy.count(action)), [2, 2]);
}

#[tokio::test]
async fn throttling_server_errors_and_empty_pages_only_cost_time() {
    let mut world = World::with_storage().await;
    world.proxy.state().is_paging = true;
    let mut calls = 0;
    world.proxy.script(move |_| {
        calls += 1;
        match calls % 23 {
            3 => Fate::Refuse("RequestLimitExceeded"),
            11 => Fate::Refuse("Throttling"),
            19 => Fate::Refuse("InternalError"),
            _ => Fate::Pass,
        }
    });
    come_and_go(&mut world).await;
    assert!(world.controller().metric("sexton_aws_calls_total").await > 100.0);
}

#[tokio::test]
async fn what_shows_only_after_its_owner_has_gone_is_deleted() {
    let mut world = World::with_storage().await;
    world.proxy.state().lag = 2;
    world.proxy.script(|call| {
        if matches!(call.action(), "AllocateAddress" | "CreateVolume") { Fate::KillAfter } else { Fate::Pass }
    });
    world.run(&["--controllers=service,volume"]);
    for (kills, collection) in [(1, SERVICES), (2, CLAIMS)] {
        match collection {
            SERVICES => drop(world.service("it", json!({"sexton/elastic-ips": "allocate"}), json!({})).await),
            _ => drop(world.claim("it", "delete").await),
        }
        crate::support::wait_until("it is killed", async || world.proxy.state().kills == kills).await;
        world.delete(collection, "it").await;
        world.until_gone(collection, "it").await;
        world.until("nothing is left", async |world| world.aws.all().is_empty()).await;
    }
}
