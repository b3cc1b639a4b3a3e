//! SIGKILL before and after each write.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use sexton_e2e::fault_proxy::{Fault, Recorded};
use sexton_e2e::wait_until;

use crate::fixture::{Fixture, ROUND, START};
use crate::workload::Workload;

/// Plays a workload again and again, each time with a kill at a write that has had none, until there is no such write.
/// Writes are told apart by their target, since their order varies. `expected` are those that must occur.
async fn kill_at_each_write(arrange: impl AsyncFn(&Fixture) -> Workload, expected: &[&str]) {
    let mut fixture = Fixture::running().await;
    let mut neighbour = Workload::empty(&fixture.api).await;
    neighbour.add("secrets/content", &[]).await;
    for fault in [Fault::LoseRequest, Fault::LoseReply] {
        let tried = Arc::new(Mutex::new(HashSet::new()));
        let is_trapped =
            |seen: &Recorded| seen.fault == Some(fault) && (fault == Fault::LoseRequest || seen.status.is_some());
        loop {
            let workload = arrange(&fixture).await;
            let (tried, own, mut armed) = (tried.clone(), workload.path(""), true);
            fixture.injector.inject(move |seen, earlier| {
                let target = seen.path.strip_prefix(&own).filter(|_| armed && seen.is_write())?;
                armed = !tried.lock().unwrap().insert((format!("{} {target}", seen.verb), earlier));
                (!armed).then_some(fault)
            });
            workload.act().await;
            wait_until("a write is trapped or all are done", async || {
                fixture.injector.count(is_trapped) > 0 || workload.unsettled().await.is_none()
            })
            .await;
            if fixture.injector.count(|seen| seen.fault.is_some()) == 0 {
                break;
            }
            fixture.wait_for_request("the server has answered the write", is_trapped).await;
            fixture.kill();
            fixture.injector.heal();
            fixture.start().await;
            fixture.converge(&[&workload, &neighbour], START + 8 * ROUND).await;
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
    kill_at_each_write(async |fixture| Workload::cascade(&fixture.api).await, &writes).await;
}

#[tokio::test]
async fn a_namespace_deletion_survives_a_kill_at_each_write() {
    let writes = ["DELETE /pods/content", "DELETE /configmaps/content", "DELETE /secrets/content", "PUT /finalize"];
    kill_at_each_write(async |fixture| Workload::namespace_deletion(&fixture.api).await, &writes).await;
}

#[tokio::test]
async fn a_quota_update_survives_a_kill_at_each_write() {
    let writes = ["PATCH /resourcequotas/q/status"];
    kill_at_each_write(async |fixture| Workload::new_quota(&fixture.api).await, &writes).await;
    kill_at_each_write(async |fixture| Workload::freed_quota(&fixture.api).await, &writes).await;
}
