//! `run` leaks and doubles nothing, whichever call fails or kills it.

use std::collections::BTreeSet;

use sexton_e2e::{LONG_TIMEOUT, wait_within};

use crate::{Backend, CLAIMS, Call, Fault, Fixture, SERVICES, TestCloud, VOLUMES};

/// A Service and a claim get one of everything, and leave nothing. The sweep is off, since it would hide what a
/// finalizer misses.
pub async fn come_and_go<C: TestCloud>(fixture: &mut Fixture<C>) {
    fixture.run(&["--controllers=service,volume"]);
    fixture.public_service("web").await;
    fixture.until_served("web").await;
    let name = fixture.claim("data", "delete").await;
    let id = fixture.until_bound("data").await;
    let has_one_of_each = async |fixture: &Fixture<C>| {
        let all = fixture.all();
        fixture.serves("web", &fixture.nodes).await && all.contains(&id) && all.len() == C::RESOURCES_OF_A_SERVICE + 1
    };
    fixture.until("there is one of each", has_one_of_each).await;
    fixture.delete(SERVICES, "web").await;
    fixture.until_gone(SERVICES, "web").await;
    fixture.delete(CLAIMS, "data").await;
    fixture.until_gone(VOLUMES, &name).await;
    assert_eq!(fixture.all(), [].into());
}

pub async fn it_converges_though_each_write_kills_it_twice<C: TestCloud>() {
    let (mut fixture, mut writes) = (Fixture::<C>::with_storage().await, 0);
    fixture.proxy().script(move |call| {
        writes += usize::from(call.is_write());
        match writes % 2 {
            _ if !call.is_write() => Fault::Pass,
            1 => Fault::KillBefore,
            _ => Fault::KillAfter,
        }
    });
    come_and_go(&mut fixture).await;
    let (writes, kills) = (fixture.proxy().writes(), fixture.proxy().state().kills);
    let fewest = C::WRITES_OF_A_SERVICE + C::RESOURCES_OF_A_SERVICE + 2;
    assert!(kills == writes.len() && kills >= 2 * fewest, "{kills}: {writes:?}");
}

/// Kills the controller after its write number `last` from now, and deletes the object while it is dead.
async fn delete_after_crash<C: TestCloud>(fixture: &mut Fixture<C>, collection: &str, last: usize) {
    let (mut writes, kills) = (0, fixture.proxy().state().kills);
    fixture.proxy().script(move |call| {
        writes += usize::from(call.is_write());
        if call.is_write() && writes == last { Fault::KillAfter } else { Fault::Pass }
    });
    match collection {
        SERVICES => drop(fixture.public_service("it").await),
        _ => drop(fixture.claim("it", "retain").await),
    }
    wait_within(LONG_TIMEOUT, "it is killed", async || fixture.proxy().state().kills > kills).await;
    let finalizers = fixture.get(collection, "it").await["metadata"]["finalizers"].to_string();
    assert!(finalizers.contains("sexton/"), "write {last}");
    fixture.delete(collection, "it").await;
    fixture.until_gone(collection, "it").await;
    assert_eq!(fixture.all(), [].into(), "write {last}");
}

pub async fn an_owner_that_is_deleted_after_any_write_leaves_nothing<C: TestCloud>() {
    let mut fixture = Fixture::<C>::with_storage().await;
    fixture.run(&["--controllers=service,volume"]);
    for last in 1..=C::WRITES_OF_A_SERVICE {
        delete_after_crash(&mut fixture, SERVICES, last).await;
    }
    delete_after_crash(&mut fixture, CLAIMS, 1).await;
}

pub async fn throttling_server_errors_and_lost_replies_only_cost_time<C: TestCloud>() {
    let (mut fixture, mut calls, mut seen) = (Fixture::<C>::with_storage().await, 0, BTreeSet::new());
    fixture.proxy().script(move |call| {
        calls += 1;
        match calls % 11 {
            3 => Fault::Refuse(C::Backend::THROTTLED),
            7 => Fault::Refuse(C::Backend::FAILED),
            _ if call.is_write() && seen.insert(call.action().to_owned()) => Fault::LoseReply,
            _ => Fault::Pass,
        }
    });
    come_and_go(&mut fixture).await;
    assert!(fixture.controller().metric(&format!("sexton_{}_calls_total", C::NAME)).await > 11.0);
}
