//! Which kind each entry of a quota measures, and how much an object adds to it.

use crate::model::{Name, Object, Quantity, Quota, Resource, Scope, ScopeFacts, Shape, Time, Usage};

pub(crate) const STORAGE_CLASS_INFIX: &str = ".storageclass.storage.k8s.io/";
pub(crate) const DEVICE_CLASS_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";

/// From Kubernetes 1.35 on, a pod can ask for the devices of any class as a resource of this prefix.
const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
pub(crate) const DEVICE_GROUP: &str = "resource.k8s.io";

impl Scope {
    fn admits(&self, scope_facts: &ScopeFacts) -> bool {
        match (self.scope_name.as_str(), scope_facts) {
            ("Terminating", ScopeFacts::Pod { terminating, .. }) => *terminating,
            ("NotTerminating", ScopeFacts::Pod { terminating, .. }) => !terminating,
            ("BestEffort", ScopeFacts::Pod { best_effort, .. }) => *best_effort,
            ("NotBestEffort", ScopeFacts::Pod { best_effort, .. }) => !best_effort,
            ("CrossNamespacePodAffinity", ScopeFacts::Pod { cross_namespace_affinity, .. }) => {
                *cross_namespace_affinity
            }
            ("PriorityClass", ScopeFacts::Pod { priority_class, .. }) => self.selects(priority_class.as_slice()),
            ("VolumeAttributesClass", ScopeFacts::VolumeClaim { attributes_classes }) => {
                self.selects(attributes_classes)
            }
            _ => false,
        }
    }

    fn selects(&self, classes: &[Name]) -> bool {
        match self.operator.as_str() {
            "Exists" => !classes.is_empty(),
            "DoesNotExist" => classes.is_empty(),
            "In" => classes.iter().any(|class| self.values.contains(class)),
            "NotIn" => classes.is_empty() || classes.iter().any(|class| !self.values.contains(class)),
            _ => false,
        }
    }
}

/// How one name of a quota is measured.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Evaluator {
    pub(crate) group: Name,
    pub(crate) plural: Name,
    /// The least that must be read of each object.
    pub(crate) shape: Shape,
    /// The entry of [`Usage::amounts`] that is added up; without one, objects are counted.
    amount: Option<Name>,
}

impl Evaluator {
    /// `None` for a name that nothing measures.
    fn for_name(name: &str, scoped: bool) -> Option<Self> {
        let evaluator = |resource: &str, amount: Option<Name>| {
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            let shape = match resource {
                _ if amount.is_none() && !scoped => Shape::Metadata,
                "pods" => Shape::Pod,
                "services" => Shape::Service,
                "persistentvolumeclaims" => Shape::VolumeClaim,
                "resourceclaims.resource.k8s.io" => Shape::DeviceClaim,
                _ => Shape::Metadata,
            };
            Some(Self { group: group.into(), plural: plural.into(), shape, amount })
        };
        let sum = |resource| evaluator(resource, Some(name.into()));
        let by_class = name.rsplit_once(STORAGE_CLASS_INFIX).map(|(_, measured)| measured);
        match (name.split_once('.').unwrap_or(("", name)), name.strip_prefix("count/")) {
            (_, Some(resource)) => evaluator(resource, None).filter(|_| !resource.ends_with('.')),
            (("", "configmaps" | "secrets" | "replicationcontrollers" | "resourcequotas"), _) => evaluator(name, None),
            (("", "services" | "persistentvolumeclaims"), _) => evaluator(name, None),
            (("services", "nodeports" | "loadbalancers"), _) => sum("services"),
            (("requests", "storage"), _) => sum("persistentvolumeclaims"),
            _ if matches!(by_class, Some("persistentvolumeclaims" | "requests.storage")) => {
                sum("persistentvolumeclaims")
            }
            _ if name.ends_with(DEVICE_CLASS_SUFFIX) => sum("resourceclaims.resource.k8s.io"),
            (("", "pods") | ("limits", "cpu" | "memory" | "ephemeral-storage"), _) => sum("pods"),
            (("requests", resource), _) if is_compute(resource) || is_extended(resource) => sum("pods"),
            _ if is_compute(name) => evaluator("pods", Some(smol_str::format_smolstr!("requests.{name}"))),
            _ => None,
        }
    }

    /// The resource of a pod that ResourceClaims can stand for too, and the class that its name gives, if it does.
    pub(crate) fn extended_resource(&self) -> Option<(&str, Option<&str>)> {
        let resource = self.amount.as_ref().filter(|_| self.shape == Shape::Pod)?.strip_prefix("requests.")?;
        is_extended(resource).then(|| (resource, resource.strip_prefix(DEVICE_CLASS_PREFIX)))
    }

    pub(crate) fn measures(&self, resource: &Resource) -> bool {
        let verbs = resource.verbs;
        resource.is(&self.group, &self.plural) && resource.namespaced && resource.is_collectable() && verbs.create
    }
}

pub(crate) fn is_compute(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

pub(crate) fn is_extended(resource: &str) -> bool {
    resource.starts_with(DEVICE_CLASS_PREFIX) || (resource.contains('/') && !resource.contains("kubernetes.io/"))
}

impl Quota {
    pub(crate) fn evaluators(&self) -> Vec<(Name, Evaluator)> {
        self.hard
            .keys()
            .filter_map(|name| Some((name.clone(), Evaluator::for_name(name, !self.scopes.is_empty())?)))
            .collect()
    }

    /// Each entry that is measured in objects of this kind, and the least that must be read of them.
    pub fn entries_counting(&self, resource: &Resource) -> Vec<(Name, Shape)> {
        self.evaluators()
            .into_iter()
            .filter(|(_, evaluator)| evaluator.measures(resource))
            .map(|(name, evaluator)| (name, evaluator.shape))
            .collect()
    }

    /// Whether it counts only some of a kind's objects.
    #[doc(hidden)]
    pub fn has_scopes(&self) -> bool {
        !self.scopes.is_empty()
    }

    /// Whether ResourceClaims can add to an entry that [`entries_counting`](Self::entries_counting) gives for pods.
    pub fn also_counts_claims(&self, entry: &str) -> bool {
        self.scopes.is_empty()
            && Evaluator::for_name(entry, false).is_some_and(|evaluator| evaluator.extended_resource().is_some())
    }

    /// What these objects, of the kind and in the shape that `entry` needs, add up to.
    pub fn count<'a>(&self, now: Time, entry: &str, objects: impl IntoIterator<Item = &'a Object>) -> Quantity {
        let Some(evaluator) = Evaluator::for_name(entry, !self.scopes.is_empty()) else { return Quantity::default() };
        objects.into_iter().fold(Quantity::default(), |total, object| total + self.charge(now, &evaluator, object))
    }

    /// What `object`, of the evaluator's kind, adds to the usage.
    pub(crate) fn charge(&self, now: Time, evaluator: &Evaluator, object: &Object) -> Quantity {
        let usage = Usage::of(object);
        if !self.scopes.iter().all(|scope| usage.is_some_and(|usage| scope.admits(&usage.scope_facts))) {
            return Quantity::default();
        }
        let Some(name) = &evaluator.amount else { return 1.into() };
        usage
            .filter(|usage| usage.expires_at.is_none_or(|at| now < at))
            .map(|usage| usage.amount(name))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_evaluator() {
        let table = [
            ("secrets", "secrets. Metadata"),
            ("count/pods", "pods. Metadata"),
            ("count/widgets.example.com", "widgets.example.com Metadata"),
            ("pods", "pods. Pod pods"),
            ("cpu", "pods. Pod requests.cpu"),
            ("hugepages-1.5Gi", "pods. Pod requests.hugepages-1.5Gi"),
            ("limits.memory", "pods. Pod limits.memory"),
            ("requests.example.com/gpu", "pods. Pod requests.example.com/gpu"),
            (
                "requests.deviceclass.resource.kubernetes.io/a",
                "pods. Pod requests.deviceclass.resource.kubernetes.io/a",
            ),
            ("services.nodeports", "services. Service services.nodeports"),
            ("requests.storage", "persistentvolumeclaims. VolumeClaim requests.storage"),
            ("limits.example.com/gpu", ""),
            ("limits.hugepages-2Mi", ""),
            ("requests.kubernetes.io/native", ""),
            ("count/pods.", ""),
            ("example.com/gpu", ""),
        ];
        for (name, expected) in table {
            let describe =
                |m: Evaluator| format!("{}.{} {:?} {}", m.plural, m.group, m.shape, m.amount.unwrap_or_default());
            assert_eq!(Evaluator::for_name(name, false).map(describe).unwrap_or_default().trim(), expected, "{name}");
        }
    }

    #[test]
    fn selectors_treat_a_missing_class_as_labels_do() {
        let table = [
            ("Exists", [false, true, true]),
            ("DoesNotExist", [true, false, false]),
            ("In", [false, true, false]),
            ("NotIn", [true, false, true]),
        ];
        for (operator, expected) in table {
            let scope = Scope { operator: operator.into(), values: vec!["high".into()], ..Scope::default() };
            let classes: [&[Name]; 3] = [&[], &["high".into()], &["low".into()]];
            assert_eq!(classes.map(|classes| scope.selects(classes)), expected, "{operator}");
        }
    }
}
