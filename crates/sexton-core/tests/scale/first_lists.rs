//! Dependents that are listed before their owners.

use std::time::Duration;

use crate::driver::Driver;
use crate::server::{Server, reference};

const PODS: usize = 4_000;
const SECOND: Duration = Duration::from_secs(1);

/// Ten ConfigMaps own the pods, and one more pod names an owner that has gone.
fn without_the_list_of_owners() -> Driver {
    let mut server = Server::new();
    for owner in 0..10 {
        server.create("configmaps", &format!("owner-{owner}"), [], None);
    }
    for pod in 0..PODS {
        server.create("pods", &format!("pod-{pod}"), [reference(&format!("owner-{}", pod % 10))], None);
    }
    server.create("pods", "garbage", [reference("gone")], None);
    let mut driver = Driver::new(server, 20);
    driver.slow_kind = "configmaps";
    driver.run_for(SECOND);
    assert!(driver.server.departures.is_empty());
    driver
}

#[test]
fn they_take_no_memory_while_they_wait_and_garbage_goes_with_the_list() {
    let mut driver = without_the_list_of_owners();
    let waiting = driver.entries();
    driver.list("configmaps");
    driver.run_for(SECOND);
    assert_eq!(driver.server.departures, ["garbage"]);
    assert!(waiting <= driver.entries(), "{waiting} entries, and then {}", driver.entries());
    driver.finish();
}

#[test]
fn a_list_that_never_comes_only_delays_the_garbage() {
    let mut driver = without_the_list_of_owners();
    driver.run_for(5 * SECOND);
    assert_eq!(driver.server.departures, ["garbage"]);
}
