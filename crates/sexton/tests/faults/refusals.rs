//! Bursts of 429 and 500.

use std::time::Duration;

use sexton_e2e::fault_proxy::{Fault, Recorded};

use crate::fixture::{Fixture, ROUND, START};
use crate::workload::Workload;

/// Refuses each request the first `times` that it is made: during a start, and again during each controller's work.
async fn refuse_each_request(fault: Fault, times: usize) -> [Vec<Recorded>; 2] {
    let mut fixture = Fixture::shared().await;
    let rule = move |_: &Recorded, earlier| (earlier < times).then_some(fault);
    fixture.injector.inject(rule);
    fixture.start().await;
    fixture.injector.heal();
    fixture.converge(&[], (1 + 2 * times) * START).await;
    let start = fixture.injector.requests();

    let api = &fixture.api;
    let workloads =
        [Workload::cascade(api).await, Workload::namespace_deletion(api).await, Workload::new_quota(api).await];
    fixture.injector.inject(move |seen, earlier| rule(seen, earlier).filter(|_| !seen.path.contains("canary")));
    for workload in &workloads {
        workload.act().await;
    }
    fixture.converge(&workloads.each_ref(), 16 * ROUND).await;
    assert_eq!(fixture.injector.count(|seen| seen.is("DELETE", "/back-child") && seen.fault.is_some()), times);
    [start, fixture.injector.requests()]
}

#[tokio::test]
async fn a_throttled_request_waits_as_long_as_it_is_told() {
    // Longer than the pause after a 429 that names none.
    let pause = Duration::from_secs(2);
    for seen in refuse_each_request(Fault::Throttle(pause), 1).await {
        let throttled = seen.iter().enumerate().filter(|(_, each)| each.fault.is_some());
        let again =
            throttled.filter_map(|(at, first)| Some((first, seen[at + 1..].iter().find(|each| each.repeats(first))?)));
        let early: Vec<_> = again
            .map(|(first, next)| (&first.verb, &first.path, next.at - first.at))
            .filter(|(.., gap)| *gap < pause)
            .collect();
        assert!(seen.iter().any(|each| each.fault.is_some()));
        assert!(early.is_empty(), "{early:?}");
    }
}

#[tokio::test]
async fn work_goes_on_after_server_errors() {
    let [_, seen] = refuse_each_request(Fault::Refuse(500), 2).await;
    // The last step of a namespace's deletion must not pay for the failures of all the earlier ones.
    let tries: Vec<_> = seen.iter().filter(|each| each.is("PUT", "/finalize")).map(|each| each.at).collect();
    assert!(tries[1] - tries[0] < Duration::from_secs(10), "{:?}", tries[1] - tries[0]);
}
