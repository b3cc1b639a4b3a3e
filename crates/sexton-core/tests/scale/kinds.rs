//! 500 custom kinds.

use std::time::Duration;

use sexton_core::Propagation::{Background, Orphan};

use crate::cost::assert_linear;
use crate::driver::Driver;
use crate::server::{NAMESPACE, Server, reference};

#[test]
fn many_kinds_come_are_collected_and_go() {
    assert_linear("kinds", 500, |kinds| {
        let mut driver = Driver::started(Server::new(), 6 * kinds);
        let (plural, group) = (|kind| format!("thing{kind}s"), |kind| format!("g{kind}.example.com"));
        for owner in ["takes", "leaves"] {
            driver.server.create("configmaps", owner, [], None);
        }
        for kind in 0..kinds {
            driver.server.define(&group(kind), &format!("Thing{kind}"));
            for owner in ["takes", "leaves"] {
                driver.server.create(&plural(kind), &format!("{owner}-{kind}"), [reference(owner)], None);
            }
        }
        driver.run_for(Duration::from_secs(5));
        driver.delete("configmaps", "takes", Background);
        driver.delete("configmaps", "leaves", Orphan);
        driver.run_until_none("configmaps");
        driver.run_for(Duration::from_secs(5));
        for kind in 0..kinds {
            let left: Vec<_> = driver.server.list(&plural(kind), "").map(|each| each.name.to_string()).collect();
            assert_eq!(left, [format!("leaves-{kind}")]);
        }

        driver.delete("namespaces", NAMESPACE, Background);
        driver.run_until_none("namespaces");
        for kind in 0..kinds {
            assert_eq!(driver.server.list(&plural(kind), "").count(), 0);
            driver.server.undefine(&group(kind));
        }
        driver.finish()
    });
}
