//! The permissions that a controller declares.

use crate::model::{Edit, Request};

/// An RBAC rule for one resource. `*` stands for every group or resource.
#[derive(Clone, Copy, Debug)]
pub struct PolicyRule {
    /// Empty for the core group.
    pub group: &'static str,
    /// A plural, or `plural/subresource`.
    pub resource: &'static str,
    /// What it allows.
    pub verbs: &'static [&'static str],
}

impl PolicyRule {
    pub(crate) const fn new(group: &'static str, resource: &'static str, verbs: &'static [&'static str]) -> Self {
        Self { group, resource, verbs }
    }

    /// Lists and watches a kind.
    pub(crate) const fn watch(group: &'static str, resource: &'static str) -> Self {
        Self::new(group, resource, &["list", "watch"])
    }

    /// Whether it grants this verb on this resource.
    pub fn allows(&self, verb: &str, group: &str, resource: &str) -> bool {
        self.verbs.contains(&verb) && ["*", group].contains(&self.group) && ["*", resource].contains(&self.resource)
    }
}

/// A controller's rules, in the groups that a dry run and `--use-service-account-credentials` grant separately.
///
/// Debug builds check each of its requests against them, and a test checks the chart against them.
#[derive(Debug)]
pub struct Rbac {
    /// Lists and watches, beyond [`ENGINE_READS`](Self::ENGINE_READS).
    pub reads: &'static [PolicyRule],
    /// Reads of single objects.
    pub gets: &'static [PolicyRule],
    /// Changes, beyond [`ENGINE_WRITES`](Self::ENGINE_WRITES).
    pub writes: &'static [PolicyRule],
    /// What it creates in kube-system alone.
    pub creates_in_kube_system: &'static [PolicyRule],
}

impl Rbac {
    /// The engine checks discovery against these kinds, whichever controllers run.
    pub const ENGINE_READS: &[PolicyRule] = &[
        PolicyRule::new("apiextensions.k8s.io", "customresourcedefinitions", &["get", "list", "watch"]),
        PolicyRule::new("apiregistration.k8s.io", "apiservices", &["get", "list", "watch"]),
    ];

    /// The engine records Events for every controller.
    pub const ENGINE_WRITES: &[PolicyRule] = &[PolicyRule::new("", "events", &["create"])];

    pub(crate) const NONE: Self = Self { reads: &[], gets: &[], writes: &[], creates_in_kube_system: &[] };

    pub(crate) fn allows(&self, request: &Request) -> bool {
        let Some(resource) = request.resource() else { return true };
        let (verb, subresource) = match request {
            Request::Get { .. } => ("get", ""),
            Request::Create { .. } => ("create", ""),
            Request::Write { edit, .. } => match edit {
                Edit::Delete(_) | Edit::DeleteNow => ("delete", ""),
                Edit::Owners(_) | Edit::Finalizers(_) => ("patch", ""),
                Edit::Conditions(_) | Edit::QuotaUsage(_) | Edit::Status(_) => ("patch", "/status"),
                Edit::Finalize(_) => ("update", "/finalize"),
            },
            _ => ("list", ""),
        };
        let in_kube_system = matches!(request, Request::Create { namespace, .. } if namespace == "kube-system");
        let namespaced = if in_kube_system { self.creates_in_kube_system } else { &[] };
        let path = format!("{}{subresource}", resource.plural);
        let mut rules = [self.reads, self.gets, self.writes, namespaced].into_iter().flatten();
        rules.any(|rule| rule.allows(verb, &resource.group, &path))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Reason, Resource};

    #[test]
    fn a_request_needs_a_rule_for_its_verb_resource_and_namespace() {
        const RBAC: Rbac = Rbac {
            writes: &[PolicyRule::new("", "pods/status", &["patch"])],
            creates_in_kube_system: &[PolicyRule::new("*", "*", &["create"])],
            ..Rbac::NONE
        };
        let resource = Arc::new(Resource { plural: "pods".into(), ..Resource::default() });
        let write =
            |edit| Request::Write { resource: resource.clone(), object: Arc::default(), edit, reason: Reason::Unused };
        let create = |namespace: &str| Request::Create {
            resource: resource.clone(),
            namespace: namespace.into(),
            name: "a".into(),
        };
        let table = [
            (write(Edit::Conditions(Vec::new())), true),
            (write(Edit::Finalizers(Vec::new())), false),
            (write(Edit::DeleteNow), false),
            (create("kube-system"), true),
            (create("default"), false),
        ];
        for (request, allowed) in table {
            assert_eq!(RBAC.allows(&request), allowed, "{request:?}");
        }
    }
}
