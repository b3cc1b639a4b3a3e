//! What is told of waits that take longer than a test on real servers should.

use std::time::Duration;

use sexton_core::{Propagation, Settings};

use crate::server::{Server, reference};
use crate::world::World;

#[test]
fn a_dry_run_reports_each_object_that_no_other_collector_deletes_within_a_minute() {
    const SURVIVORS: usize = 1500;
    let (mut server, mut settings) = (Server::new(), Settings::default());
    server.create("configmaps", "collected", [reference("gone")], None);
    (0..SURVIVORS).for_each(|n| server.create("configmaps", &format!("kept-{n}"), [reference("gone")], None));
    settings.dry_run = true;
    let mut world = World::with_settings(server, 10 * SURVIVORS, settings);
    world.run_for(Duration::from_secs(55));
    assert_eq!(world.warnings, []);
    world.delete("configmaps", "collected", Propagation::Background);
    world.run_for(Duration::from_secs(20));
    assert_eq!(world.warnings.len(), SURVIVORS);
    assert!(world.warnings.iter().all(|(reason, name)| *reason == "WouldHaveBeenDeleted" && name.starts_with("kept")));
}

#[test]
fn many_dependents_of_an_unknown_kind_are_told_of_slowly_and_once() {
    let (mut server, mut owner) = (Server::new(), reference("owner"));
    owner.kind = "Unheard".into();
    (0..200).for_each(|n| server.create("configmaps", &format!("kept-{n}"), [owner.clone()], None));
    let mut world = World::started(server, 200);
    world.run_for(Duration::from_secs(14));
    assert!((25..=55).contains(&world.warnings.len()), "{}", world.warnings.len());
    world.run_for(Duration::from_secs(600));
    assert_eq!(world.warnings.iter().filter(|(reason, _)| *reason == "OwnerUnknown").count(), 200);
}
