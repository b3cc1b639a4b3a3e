//! The faults that AWS has in normal operation: it shows writes late, throttles, loses replies and pages oddly.

use std::collections::BTreeSet;

use serde_json::json;
use sexton_cloud_e2e::Call;
use sexton_cloud_e2e::contract::come_and_go;
use sexton_e2e::{LONG_TIMEOUT, wait_within};

use crate::support::{CLAIMS, Fault, Fixture, SERVICES};

#[tokio::test]
async fn a_write_that_shows_late_is_not_made_twice() {
    let mut fixture = Fixture::with_storage().await;
    fixture.proxy.state().lag = 2;
    come_and_go(&mut fixture).await;
    let creates = ["CreateLoadBalancer", "CreateListener", "CreateVolume", "AllocateAddress"];
    assert_eq!(creates.map(|action| fixture.proxy.count(action)), [1, 1, 1, 2]);
}

#[tokio::test]
async fn what_a_lost_reply_made_twice_is_removed() {
    let mut fixture = Fixture::with_storage().await;
    fixture.proxy.state().lag = 2;
    let mut seen = BTreeSet::new();
    fixture.proxy.script(move |call| {
        if call.is_write() && seen.insert(call.action().to_owned()) { Fault::LoseReply } else { Fault::Pass }
    });
    come_and_go(&mut fixture).await;
    assert_eq!(["CreateLoadBalancer", "CreateVolume"].map(|action| fixture.proxy.count(action)), [2, 2]);
}

#[tokio::test]
async fn throttling_server_errors_and_empty_pages_only_cost_time() {
    let mut fixture = Fixture::with_storage().await;
    fixture.proxy.state().is_paging = true;
    let mut calls = 0;
    fixture.proxy.script(move |_| {
        calls += 1;
        match calls % 23 {
            3 => Fault::Refuse("RequestLimitExceeded"),
            11 => Fault::Refuse("Throttling"),
            19 => Fault::Refuse("InternalError"),
            _ => Fault::Pass,
        }
    });
    come_and_go(&mut fixture).await;
    assert!(fixture.controller().metric("sexton_aws_calls_total").await > 100.0);
}

#[tokio::test]
async fn what_shows_only_after_its_owner_has_gone_is_deleted() {
    let mut fixture = Fixture::with_storage().await;
    fixture.proxy.state().lag = 2;
    fixture.proxy.script(|call| {
        if matches!(call.action(), "AllocateAddress" | "CreateVolume") { Fault::KillAfter } else { Fault::Pass }
    });
    fixture.run(&["--controllers=service,volume"]);
    for (kills, collection) in [(1, SERVICES), (2, CLAIMS)] {
        match collection {
            SERVICES => drop(fixture.service("it", json!({"sexton/elastic-ips": "allocate"}), json!({})).await),
            _ => drop(fixture.claim("it", "delete").await),
        }
        wait_within(LONG_TIMEOUT, "it is killed", async || fixture.proxy.state().kills == kills).await;
        fixture.delete(collection, "it").await;
        fixture.until_gone(collection, "it").await;
        fixture.until("nothing is left", async |fixture| fixture.aws.all().is_empty()).await;
    }
}
