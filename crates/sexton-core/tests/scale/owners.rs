//! 1,000 owners of one object.

use std::time::Duration;

use sexton_core::Propagation::{self, Background, Foreground, Orphan};

use crate::cost::assert_linear;
use crate::driver::Driver;
use crate::server::{Server, path, reference};

const OWNERS: usize = 1_000;

fn shared_by(owners: usize, requests_each: usize) -> Driver {
    let mut server = Server::new();
    (0..owners).for_each(|owner| server.create("configmaps", &owner.to_string(), [], None));
    server.create("configmaps", "shared", (0..owners).map(|owner| reference(&owner.to_string())), None);
    Driver::started(server, requests_each * owners)
}

fn owners_left(server: &Server) -> Option<usize> {
    server.get(&path("configmaps", "shared")).map(|shared| shared.owners.len())
}

fn delete_all(mut driver: Driver, owners: usize, propagation: Propagation) -> usize {
    (0..owners).for_each(|owner| driver.delete("configmaps", &owner.to_string(), propagation));
    driver.run_until(|server| server.departures.len() == owners + usize::from(propagation != Orphan));
    assert_eq!(owners_left(&driver.server), (propagation == Orphan).then_some(0));
    driver.finish()
}

/// Each write carries all the references that remain, so only the number of requests can be linear.
#[test]
fn an_object_stays_until_its_last_owner_goes() {
    let mut driver = shared_by(OWNERS, 1);
    for owner in 0..OWNERS {
        driver.delete("configmaps", &owner.to_string(), Background);
        driver.run_for(Duration::from_millis(10));
        assert_eq!(owners_left(&driver.server), Some(OWNERS - owner - 1).filter(|left| *left > 0));
    }
    driver.finish();
}

#[test]
fn all_owners_go_at_once() {
    for (propagation, requests_each) in [(Background, 1), (Foreground, 3), (Orphan, 2)] {
        assert_linear(&format!("owners at once, {propagation:?}"), OWNERS, |owners| {
            delete_all(shared_by(owners, requests_each), owners, propagation)
        });
    }
}

#[test]
fn owners_that_had_all_gone_at_start_up_are_looked_up() {
    assert_linear("owners that have gone", OWNERS, |owners| {
        let mut server = Server::new();
        server.create("configmaps", "shared", (0..owners).map(|owner| reference(&owner.to_string())), None);
        let mut driver = Driver::new(server, owners);
        driver.run_until_none("configmaps");
        driver.finish()
    });
}

#[test]
fn owners_that_were_all_waiting_at_start_up_go_on_a_slow_server() {
    let mut server = Server::new();
    for owner in (0..OWNERS).map(|owner| owner.to_string()) {
        server.create("configmaps", &owner, [], None);
        server.delete(Default::default(), &path("configmaps", &owner), Foreground);
    }
    server.create("configmaps", "shared", (0..OWNERS).map(|owner| reference(&owner.to_string())), None);
    let mut driver = Driver::new(server, 5 * OWNERS);
    driver.latency = Duration::from_millis(50);
    driver.run_until_none("configmaps");
    assert_eq!(driver.server.departures[0], "shared");
    driver.finish();
}
