//! SIGKILL before and after each write.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::support::{Fault, ROUND, Rig, START, Scene, Seen, wait_until};

/// Plays a scene again and again, each time with a kill at a write that has had none, until there is no such write.
/// Writes are told apart by their target, since their order varies. `expected` are those that must occur.
async fn kill_at_each_write(arrange: impl AsyncFn(&Rig) -> Scene, expected: &[&str]) {
    let mut rig = Rig::running().await;
    let mut neighbour = Scene::empty(&rig.api).await;
    neighbour.add("secrets/content", &[]).await;
    for fault in [Fault::LoseRequest, Fault::LoseReply] {
        let tried = Arc::new(Mutex::new(HashSet::new()));
        let is_trapped =
            |seen: &Seen| seen.fault == Some(fault) && (fault == Fault::LoseRequest || seen.status.is_some());
        loop {
            let scene = arrange(&rig).await;
            let (tried, own, mut armed) = (tried.clone(), scene.path(""), true);
            rig.relay.inject(move |seen, earlier| {
                let target = seen.path.strip_prefix(&own).filter(|_| armed && seen.is_write())?;
                armed = !tried.lock().unwrap().insert((format!("{} {target}", seen.verb), earlier));
                (!armed).then_some(fault)
            });
            scene.act().await;
            wait_until("a write is trapped or all are done", async || {
                rig.relay.count(is_trapped) > 0 || scene.unsettled().await.is_none()
            })
            .await;
            if rig.relay.count(|seen| seen.fault.is_some()) == 0 {
                break;
            }
            rig.until_seen("the server has answered the write", is_trapped).await;
            rig.kill();
            rig.relay.heal();
            rig.start().await;
            rig.converge(&[&scene, &neighbour], START + 8 * ROUND).await;
        }
        let tried = tried.lock().unwrap();
        for write in expected {
            assert!(tried.contains(&(write.to_string(), 0)), "no kill at {write}, only at {tried:?}");
        }
    }
}

#[tokio::test]
async fn a_cascade_survives_a_kill_at_each_write() {
    let writes = [
        "DELETE /secrets/back-child",
        "DELETE /configmaps/back-grandchild",
        "PATCH /secrets/shared",
        "DELETE /secrets/fore-child",
        "DELETE /configmaps/fore-grandchild",
        "PATCH /configmaps/fore",
        "PATCH /secrets/orphan",
        "PATCH /configmaps/orphan",
        "PATCH /configmaps/parent",
    ];
    kill_at_each_write(async |rig| Scene::cascade(&rig.api).await, &writes).await;
}

#[tokio::test]
async fn a_namespace_deletion_survives_a_kill_at_each_write() {
    let writes = ["DELETE /pods/content", "DELETE /configmaps/content", "DELETE /secrets/content", "PUT /finalize"];
    kill_at_each_write(async |rig| Scene::namespace_deletion(&rig.api).await, &writes).await;
}

#[tokio::test]
async fn a_quota_update_survives_a_kill_at_each_write() {
    let writes = ["PATCH /resourcequotas/q/status"];
    kill_at_each_write(async |rig| Scene::new_quota(&rig.api).await, &writes).await;
    kill_at_each_write(async |rig| Scene::freed_quota(&rig.api).await, &writes).await;
}
