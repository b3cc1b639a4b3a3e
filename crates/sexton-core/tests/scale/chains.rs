//! A chain 10,000 deep, and a cycle as long.

use sexton_core::Propagation::{self, Background, Foreground};
use sexton_core::Time;

use crate::cost::assert_linear;
use crate::driver::Driver;
use crate::server::{Server, path, reference};

const DEPTH: usize = 10_000;

/// Each link is owned by the one before it, and in a cycle the first by the last.
fn links(depth: usize, cycle: bool) -> Server {
    let mut server = Server::new();
    for link in 0..depth {
        let owner = link.checked_sub(1).or(cycle.then_some(depth - 1));
        server.create("configmaps", &link.to_string(), owner.map(|owner| reference(&owner.to_string())), None);
    }
    server
}

fn collect(mut driver: Driver, cycle: bool, propagation: Propagation) -> usize {
    driver.run_until_none("configmaps");
    let order = driver.server.departures.iter().map(|name| name.parse::<usize>().unwrap());
    match propagation {
        Foreground if cycle => {}
        Foreground => assert!(order.rev().is_sorted(), "an owner went before its dependent"),
        _ => assert!(order.is_sorted(), "a dependent went before its owner"),
    }
    driver.finish()
}

fn delete_first(name: &str, cycle: bool, propagation: Propagation, requests_each: usize) {
    assert_linear(name, DEPTH, |depth| {
        let mut driver = Driver::started(links(depth, cycle), requests_each * depth);
        driver.delete("configmaps", "0", propagation);
        collect(driver, cycle, propagation)
    });
}

fn find_all_deleting(name: &str, cycle: bool) {
    assert_linear(name, DEPTH, |depth| {
        let mut server = links(depth, cycle);
        (0..depth).for_each(|link| server.delete(Time::default(), &path("configmaps", &link.to_string()), Foreground));
        collect(Driver::new(server, depth), cycle, Foreground)
    });
}

#[test]
fn a_chain_goes_in_the_background() {
    delete_first("background chain", false, Background, 1);
}

#[test]
fn a_cycle_goes_in_the_background() {
    delete_first("background cycle", true, Background, 1);
}

#[test]
fn a_chain_goes_in_the_foreground() {
    delete_first("foreground chain", false, Foreground, 4);
}

#[test]
fn a_cycle_goes_in_the_foreground() {
    delete_first("foreground cycle", true, Foreground, 4);
}

#[test]
fn a_chain_without_its_head_is_found_at_start_up() {
    assert_linear("headless chain", DEPTH, |depth| {
        let mut server = links(depth, false);
        server.delete(Time::default(), &path("configmaps", "0"), Background);
        collect(Driver::new(server, depth), false, Background)
    });
}

#[test]
fn a_deleting_chain_is_found_at_start_up() {
    find_all_deleting("deleting chain", false);
}

#[test]
fn a_deleting_cycle_is_found_at_start_up() {
    find_all_deleting("deleting cycle", true);
}
