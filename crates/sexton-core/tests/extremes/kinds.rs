//! 500 custom kinds.

use std::time::Duration;

use sexton_core::Propagation::{Background, Orphan};

use crate::meter::assert_linear;
use crate::server::{NAMESPACE, Server, reference};
use crate::world::World;

#[test]
fn many_kinds_come_are_collected_and_go() {
    assert_linear("kinds", 500, |kinds| {
        let mut world = World::started(Server::new(), 6 * kinds);
        let (plural, group) = (|kind| format!("thing{kind}s"), |kind| format!("g{kind}.example.com"));
        for owner in ["takes", "leaves"] {
            world.server.create("configmaps", owner, [], None);
        }
        for kind in 0..kinds {
            world.server.define(&group(kind), &format!("Thing{kind}"));
            for owner in ["takes", "leaves"] {
                world.server.create(&plural(kind), &format!("{owner}-{kind}"), [reference(owner)], None);
            }
        }
        world.run_for(Duration::from_secs(5));
        world.delete("configmaps", "takes", Background);
        world.delete("configmaps", "leaves", Orphan);
        world.run_until_none("configmaps");
        world.run_for(Duration::from_secs(5));
        for kind in 0..kinds {
            let left: Vec<_> = world.server.list(&plural(kind), "").map(|each| each.name.to_string()).collect();
            assert_eq!(left, [format!("leaves-{kind}")]);
        }

        world.delete("namespaces", NAMESPACE, Background);
        world.run_until_none("namespaces");
        for kind in 0..kinds {
            assert_eq!(world.server.list(&plural(kind), "").count(), 0);
            world.server.undefine(&group(kind));
        }
        world.finish()
    });
}
