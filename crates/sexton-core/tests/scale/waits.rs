//! What is told of waits that take longer than a test on real servers should.

use std::time::Duration;

use sexton_core::{Propagation, Settings};

use crate::driver::Driver;
use crate::server::{Server, reference};

#[test]
fn a_dry_run_reports_each_object_that_no_other_collector_deletes_within_a_minute() {
    const SURVIVORS: usize = 1500;
    let (mut server, mut settings) = (Server::new(), Settings::default());
    server.create("configmaps", "collected", [reference("gone")], None);
    (0..SURVIVORS).for_each(|n| server.create("configmaps", &format!("kept-{n}"), [reference("gone")], None));
    settings.dry_run = true;
    let mut driver = Driver::with_settings(server, 10 * SURVIVORS, settings);
    driver.run_for(Duration::from_secs(55));
    assert_eq!(driver.warnings, []);
    driver.delete("configmaps", "collected", Propagation::Background);
    driver.run_for(Duration::from_secs(20));
    assert_eq!(driver.warnings.len(), SURVIVORS);
    assert!(driver.warnings.iter().all(|(reason, name)| *reason == "WouldHaveBeenDeleted" && name.starts_with("kept")));
}

#[test]
fn many_dependents_of_an_unknown_kind_are_told_of_slowly_and_once() {
    let (mut server, mut owner) = (Server::new(), reference("owner"));
    owner.kind = "Unheard".into();
    (0..200).for_each(|n| server.create("configmaps", &format!("kept-{n}"), [owner.clone()], None));
    let mut driver = Driver::started(server, 200);
    driver.run_for(Duration::from_secs(14));
    assert!((25..=55).contains(&driver.warnings.len()), "{}", driver.warnings.len());
    driver.run_for(Duration::from_secs(600));
    assert_eq!(driver.warnings.iter().filter(|(reason, _)| *reason == "OwnerUnknown").count(), 200);
}
