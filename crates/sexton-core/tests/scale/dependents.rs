//! Many dependents of one owner, in one namespace. `SEXTON_CROWD=100000` gives the full size.

use sexton_core::Propagation::{self, Background, Foreground, Orphan};
use sexton_core::{Detail, Quota};

use crate::cost::assert_linear;
use crate::driver::Driver;
use crate::server::{NAMESPACE, Server, path, reference};

fn crowd_size() -> usize {
    std::env::var("SEXTON_CROWD").map_or(20_000, |text| text.parse().expect("SEXTON_CROWD is a number"))
}

fn crowd(size: usize) -> Server {
    let (mut server, owner) = (Server::new(), reference("owner"));
    server.create("configmaps", "owner", [], None);
    (0..size).for_each(|number| server.create("configmaps", &number.to_string(), [owner.clone()], None));
    server
}

/// One request for each object, and a few for lists and confirmations.
fn budget(size: usize) -> usize {
    size + size / 20
}

fn add_quota(server: &mut Server) {
    let mut quota = Quota::default();
    quota.hard.insert("configmaps".into(), "1M".into());
    server.create("resourcequotas", "quota", [], Some(Detail::Quota(quota)));
}

fn uses(server: &Server, count: usize) -> bool {
    let quota = server.get(&path("resourcequotas", "quota")).unwrap();
    let count = i64::try_from(count).unwrap().into();
    matches!(quota.detail.as_deref(), Some(Detail::Quota(quota)) if quota.used.get("configmaps") == Some(&count))
}

fn delete_owner(size: usize, propagation: Propagation) -> Driver {
    let mut driver = Driver::started(crowd(size), budget(size));
    driver.delete("configmaps", "owner", propagation);
    driver.run_until(|server| server.get(&path("configmaps", "owner")).is_none());
    driver
}

#[test]
fn dependents_go_in_the_background() {
    assert_linear("background crowd", crowd_size(), |size| {
        let mut driver = delete_owner(size, Background);
        driver.run_until_none("configmaps");
        driver.finish()
    });
}

#[test]
fn dependents_go_in_the_foreground() {
    assert_linear("foreground crowd", crowd_size(), |size| {
        let driver = delete_owner(size, Foreground);
        assert_eq!(driver.server.list("configmaps", "").count(), 0);
        driver.finish()
    });
}

#[test]
fn dependents_are_orphaned() {
    assert_linear("orphaned crowd", crowd_size(), |size| {
        let driver = delete_owner(size, Orphan);
        assert_eq!(driver.server.list("configmaps", "").filter(|orphan| orphan.owners.is_empty()).count(), size);
        driver.finish()
    });
}

#[test]
fn a_full_namespace_is_emptied() {
    assert_linear("full namespace", crowd_size(), |size| {
        let mut server = Server::new();
        (0..size).for_each(|number| server.create("configmaps", &number.to_string(), [], None));
        let mut driver = Driver::started(server, budget(size));
        driver.delete("namespaces", NAMESPACE, Background);
        driver.run_until_none("namespaces");
        assert_eq!(driver.server.list("configmaps", "").count(), 0);
        driver.finish()
    });
}

#[test]
fn a_quota_follows_a_cascade() {
    assert_linear("crowd under a quota", crowd_size(), |size| {
        let mut server = crowd(size);
        add_quota(&mut server);
        let mut driver = Driver::started(server, budget(size));
        driver.run_until(|server| uses(server, size + 1));
        driver.delete("configmaps", "owner", Background);
        driver.run_until(|server| uses(server, 0));
        assert_eq!(driver.server.list("configmaps", "").count(), 0);
        driver.finish()
    });
}

#[test]
fn a_quota_is_counted_in_smaller_pages_when_one_is_too_large() {
    let mut server = crowd(100);
    server.largest_page = Some(20);
    add_quota(&mut server);
    Driver::started(server, 0).run_until(|server| uses(server, 101));
}

#[test]
fn the_barrier_reads_smaller_pages_when_one_is_too_large() {
    let mut server = crowd(100);
    server.largest_page = Some(20);
    let mut driver = Driver::started(server, 100);
    driver.delete("configmaps", "owner", Orphan);
    driver.run_for(std::time::Duration::from_secs(10));
    assert_eq!(driver.server.departures, ["owner"]);
    driver.finish();
}

#[test]
fn a_page_that_cannot_shrink_is_a_gap_and_is_not_asked_for_in_a_loop() {
    let mut server = crowd(1);
    server.largest_page = Some(0);
    add_quota(&mut server);
    let mut driver = Driver::started(server, 300);
    driver.delete("configmaps", "owner", Orphan);
    driver.run_for(std::time::Duration::from_secs(10));
    assert!(driver.server.departures.is_empty() && !uses(&driver.server, 0));
}
