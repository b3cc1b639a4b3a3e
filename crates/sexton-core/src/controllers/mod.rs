//! The controllers, a folder each, and the registry that lists them.

pub(crate) mod brake;
pub(crate) mod garbage_collector;
pub(crate) mod namespace;
mod pod_finisher;
mod pod_gc;
mod protection;
pub(crate) mod pv_protection;
pub(crate) mod pvc_protection;
pub(crate) mod resource_quota;
mod service_account;
mod ttl_after_finished;

use crate::engine::{ControllerDescriptor, Engine};
use crate::model::Settings;

/// Every controller.
pub static CONTROLLERS: &[ControllerDescriptor] = &[
    garbage_collector::DESCRIPTOR,
    namespace::DESCRIPTOR,
    resource_quota::DESCRIPTOR,
    pvc_protection::DESCRIPTOR,
    pv_protection::DESCRIPTOR,
    pod_gc::DESCRIPTOR,
    ttl_after_finished::DESCRIPTOR,
    pod_finisher::DESCRIPTOR,
    service_account::DESCRIPTOR,
];

impl Engine {
    /// An engine that is not leading yet. `seed` drives the jitter of its retries.
    pub fn new(settings: Settings, seed: u64) -> Self {
        Self::with_controllers(CONTROLLERS, settings, seed)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::{Catalog, Reply, Resource, Shape, Time};
    use crate::store::WatchCommand;

    #[test]
    fn no_two_controllers_share_a_name_a_flag_or_a_switch() {
        let mut names = BTreeSet::new();
        for descriptor in CONTROLLERS {
            for name in descriptor.names().into_iter().chain(descriptor.flags.iter().map(|flag| flag.name)) {
                assert!(names.insert(name), "{name}");
            }
            let mut settings = Settings::default();
            CONTROLLERS.iter().for_each(|each| *(each.switch)(&mut settings) = each.name == descriptor.name);
            let enabled = CONTROLLERS.iter().filter(|each| each.is_enabled(&settings)).map(|each| each.name);
            assert_eq!(enabled.collect::<Vec<_>>(), [descriptor.name]);
        }
    }

    #[test]
    fn two_controllers_get_their_own_fields_of_one_kind_from_one_watch() {
        static BOTH: &[ControllerDescriptor] = &[
            ControllerDescriptor { watches: || Box::new(|_: &Resource| Some(Shape::Pod)), ..namespace::DESCRIPTOR },
            ControllerDescriptor { watches: || Box::new(|_: &Resource| Some(Shape::Mounts)), ..namespace::DESCRIPTOR },
        ];
        let (mut engine, now) = (Engine::with_controllers(BOTH, Settings::default(), 0), Time::default());
        let verbs = ["list", "watch"].into_iter().collect();
        let resources = vec![Resource { plural: "pods".into(), verbs, ..Resource::default() }];
        let (discovery, _) = engine.poll_request(now).unwrap();
        engine.handle_reply(now, discovery, Reply::Catalog(Catalog { resources, ..Catalog::default() }));

        let commands: Vec<_> = std::iter::from_fn(|| engine.poll_watch()).collect();
        let [WatchCommand::Start(_, _, shape)] = commands[..] else { panic!("{commands:?}") };
        assert_eq!(shape.parts().collect::<Vec<_>>(), [Shape::Pod, Shape::Mounts]);
    }
}
