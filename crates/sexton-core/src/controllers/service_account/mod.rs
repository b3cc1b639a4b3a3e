//! Gives each namespace its `default` ServiceAccount, without which admission refuses pods there.

use crate::engine::{Action, Context, ControllerDescriptor, PolicyRule, Rbac, ReconcileLoop, Reconciler};
use crate::model::{GroupResource, NAMESPACES, Object, Resource, Shape};
use crate::store::{Delta, ObjectKey};

const ACCOUNTS: GroupResource = GroupResource::core("serviceaccounts");
const DEFAULT_ACCOUNT: &str = "default";

pub(super) const DESCRIPTOR: ControllerDescriptor = ControllerDescriptor {
    name: "serviceaccount-controller",
    aliases: &["serviceaccount"],
    switch: |settings| &mut settings.create_service_accounts,
    test_clusters_only: true,
    flags: &[],
    rbac: Rbac {
        reads: &[PolicyRule::watch("", "namespaces"), PolicyRule::watch("", "serviceaccounts")],
        writes: &[PolicyRule::new("", "serviceaccounts", &["create"])],
        ..Rbac::NONE
    },
    kcm_account: None,
    decoders: &[],
    watches: || {
        Box::new(|kind: &Resource| (NAMESPACES.matches(kind) || ACCOUNTS.matches(kind)).then_some(Shape::Metadata))
    },
    new: |_| ReconcileLoop::boxed(DefaultAccounts),
};

struct DefaultAccounts;

impl Reconciler for DefaultAccounts {
    const KIND: GroupResource = NAMESPACES;

    fn reconcile(&self, cx: &Context, namespace: &Object) -> Action {
        let has_account = || {
            cx.kinds.find_resource(ACCOUNTS).is_some_and(|(kind, _)| {
                cx.index.of_kind_in(&namespace.name, kind).any(|account| account.name == DEFAULT_ACCOUNT)
            })
        };
        if namespace.is_deleting() || has_account() {
            return Action::None;
        }
        Action::Create { kind: ACCOUNTS, namespace: namespace.name.clone(), name: DEFAULT_ACCOUNT.into() }
    }

    fn map_change<'a>(&self, cx: &Context, delta: &Delta, _: impl Iterator<Item = &'a ObjectKey>) -> Vec<ObjectKey> {
        let Some(account) = cx.changed_object(delta, ACCOUNTS).filter(|account| account.name == DEFAULT_ACCOUNT) else {
            return Vec::new();
        };
        let Some((kind, _)) = cx.kinds.find_resource(NAMESPACES) else { return Vec::new() };
        Vec::from_iter(cx.index.find(kind, &account.namespace).map(|namespace| ObjectKey::of(kind, &namespace)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::SharedState;
    use crate::model::{Catalog, Settings, Time};
    use crate::store::KindId;

    #[test]
    fn a_live_namespace_without_the_account_gets_it() {
        let (mut shared, now) = (SharedState::new(&Settings::default(), 0), Time::default());
        let resources = vec![Resource { plural: ACCOUNTS.plural.into(), ..Resource::default() }];
        shared.kinds.apply(now, &Catalog { resources, ..Catalog::default() });
        for (namespace, name) in [("ready", "default"), ("new", "builder")] {
            let account =
                Object { uid: name.into(), namespace: namespace.into(), name: name.into(), ..Object::default() };
            shared.index.insert(KindId::FIRST, Arc::new(shared.index.packer.pack(account)));
        }
        for (name, deleting, creates) in [("ready", false, false), ("new", false, true), ("new", true, false)] {
            let namespace = Object { name: name.into(), deleted_at: deleting.then_some(now), ..Object::default() };
            let action = DefaultAccounts.reconcile(&shared.at(now), &namespace);
            assert_eq!(matches!(action, Action::Create { .. }), creates, "{name} {deleting}");
        }
    }
}
