use super::*;
use crate::engine::SharedState;
use crate::model::{Catalog, Name, Settings};
use crate::store::SyncState;

/// `traits` may hold `finished`, `evicted`, `terminating`, `held`, `removed`, `protected` and `young`.
fn pod(name: &str, node: &str, traits: &str) -> Arc<Object> {
    let has = |word| traits.split(' ').any(|each| each == word);
    let life = PodLife {
        node: node.into(),
        has_finished: has("finished") || has("evicted"),
        is_evicted: has("evicted"),
        created_at: has("young").into(),
        generation: 1,
    };
    let mut pod =
        Object { uid: name.into(), name: name.into(), detail: Some(Detail::PodLife(life).into()), ..Object::default() };
    (pod.deleted_at, pod.in_grace) =
        ((has("terminating") || has("held") || has("removed")).then(Time::default), has("terminating"));
    pod.finalizers = has("held").then(|| "hold".into()).into_iter().collect();
    pod.marks.is_protected = has("protected");
    Arc::new(pod)
}

fn node(name: &str, version: &str) -> Arc<Object> {
    let detail = Some(Detail::Node { is_out_of_service: name == "out" }.into());
    Arc::new(Object {
        uid: name.into(),
        name: name.into(),
        resource_version: version.into(),
        detail,
        ..Object::default()
    })
}

fn cluster(threshold: usize, pods: &[Arc<Object>]) -> (PodGc, SharedState) {
    let (mut shared, now) = (SharedState::new(&Settings::default(), 0), Time::default());
    let verbs = ["list", "watch"].into_iter().collect();
    let resources =
        [PODS, NODES].map(|kind| Resource { plural: kind.plural.into(), verbs, ..Resource::default() }).into();
    shared.kinds.apply(now, &Catalog { resources, ..Catalog::default() });
    shared.kinds.choose_watches(now, shape_for);
    let mut collector = PodGc::new(threshold);
    for (kind, objects) in [(NODES, vec![node("up", "1"), node("out", "1")]), (PODS, pods.to_vec())] {
        let kind = shared.kinds.find_resource(kind).unwrap().0;
        shared.kinds.watch_mut(kind).unwrap().state = SyncState::Synced;
        let records = objects.into_iter().map(|object| shared.index.packer.pack_shared(object)).collect();
        for delta in shared.index.replace(kind, records).into_iter().map(Delta::unpack) {
            collector.track(&shared.at(now), &delta);
        }
    }
    (collector, shared)
}

fn words(action: Action) -> String {
    match action {
        Action::Write(Edit::Status(status), reason) => {
            format!("fail {} {}", reason.label(), status["conditions"][0]["type"].as_str().unwrap_or_default())
                .trim()
                .into()
        }
        Action::Write(Edit::DeleteNow, reason) => format!("delete {}", reason.label()),
        Action::Get { name, .. } => format!("get {name}"),
        Action::Hold(_) => "hold".into(),
        other => format!("{other:?}"),
    }
}

#[test]
fn what_the_index_shows_decides_only_where_no_node_is_in_doubt() {
    let table = [
        ("up", "", 99, "None"),
        ("up", "terminating", 99, "None"),
        ("", "", 99, "None"),
        ("", "held", 0, "fail never_scheduled"),
        ("", "held finished", 0, "None"),
        ("", "removed finished", 9, "RequeueAfter(10s)"),
        ("", "removed finished", 10, "delete never_scheduled"),
        ("out", "", 99, "None"),
        ("out", "terminating protected", 0, "get out"),
        ("gone", "", 39, "RequeueAfter(1s)"),
        ("gone", "", 40, "get gone"),
        ("gone", "protected", 40, "hold"),
        ("gone", "held finished", 40, "None"),
    ];
    for (node, traits, seconds, expected) in table {
        let pod = pod("a", node, traits);
        let (collector, mut shared) = cluster(0, std::slice::from_ref(&pod));
        assert_eq!(
            words(collector.reconcile(&shared.at(Time::from_seconds(seconds)), &pod)),
            expected,
            "{node} {traits}"
        );
    }
}

#[test]
fn a_pod_is_forced_off_its_node_only_if_a_live_read_agrees() {
    let not_found = |name: Option<&str>| {
        Reply::Failed(Failure { subject: name.map(|name| (Name::default(), name.into())), ..Failure::refused(404, "") })
    };
    let table = [
        ("gone", "", not_found(Some("gone")), Some("fail node_gone DisruptionTarget")),
        ("gone", "finished", not_found(Some("gone")), Some("delete node_gone")),
        ("gone", "", not_found(None), None),
        ("gone", "", Reply::Object(node("gone", "1")), None),
        ("out", "terminating", Reply::Object(node("out", "1")), Some("fail node_out_of_service")),
        ("out", "terminating", Reply::Object(node("out", "2")), None),
        ("out", "terminating", not_found(Some("out")), None),
    ];
    for (node, traits, reply, expected) in table {
        let pod = pod("a", node, traits);
        let (collector, mut shared) = cluster(0, std::slice::from_ref(&pod));
        let next = collector.handle_read(&shared.at(Time::from_seconds(40)), &pod, &Resource::default(), reply.clone());
        assert_eq!(next.ok().map(words).as_deref(), expected, "{node} {traits} {reply:?}");
    }
}

#[test]
fn evicted_pods_go_first_and_then_the_oldest() {
    let traits = ["finished young", "finished", "finished", "evicted young", "", "finished young"];
    let pods = Vec::from_iter(traits.iter().zip('a'..).map(|(traits, name)| pod(&name.to_string(), "up", traits)));
    for (threshold, expected) in [(0, ""), (5, ""), (4, "d"), (3, "bd"), (2, "bcd"), (1, "abcd")] {
        let (collector, mut shared) = cluster(threshold, &pods);
        let going = pods.iter().filter(|pod| collector.reconcile(&shared.at(Time::default()), pod) != Action::None);
        assert_eq!(going.map(|pod| pod.name.as_str()).collect::<String>(), expected, "{threshold}");
    }
}

#[test]
fn a_pod_that_is_forced_out_pushes_no_other_over_the_threshold() {
    let (kept, now) = (pod("a", "up", "finished"), Time::from_seconds(50));
    let (mut collector, mut shared) = cluster(1, &[kept.clone(), pod("b", "gone", "young")]);
    let kind = shared.kinds.find_resource(PODS).unwrap().0;
    let failed = shared
        .index
        .insert(kind, shared.index.packer.pack_shared(pod("b", "gone", "young finished")))
        .unwrap()
        .unpack();
    collector.track(&shared.at(now), &failed);
    assert_eq!(collector.reconcile(&shared.at(now), &kept), Action::RequeueAfter(PAUSE_AFTER_FORCING));
    let deleted = shared.index.remove(failed.key).unwrap().unpack();
    collector.track(&shared.at(now), &deleted);
    assert_eq!(collector.reconcile(&shared.at(now + PAUSE_AFTER_FORCING), &kept), Action::None);
}
