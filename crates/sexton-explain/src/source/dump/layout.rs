//! What a file's path says, in the layouts of `kubectl cluster-info dump`, must-gather and Velero.

/// What is known of a file before it is read.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Layout<'a> {
    /// The namespace that its lists were taken from.
    pub(super) namespace: Option<&'a str>,
    /// The plural of its objects' kind.
    pub(super) plural: Option<&'a str>,
    /// Whether it is where must-gather or Velero keep objects. Elsewhere they keep all sorts of files.
    pub(super) is_among_objects: bool,
}

/// What `kubectl cluster-info dump` writes for each namespace.
const CLUSTER_INFO_FILES: [&str; 7] =
    ["daemonsets", "deployments", "events", "pods", "replicasets", "replication-controllers", "services"];

pub(super) fn of(path: &str) -> Layout<'_> {
    let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
    let objects = |namespace, plural| Layout { namespace, plural: Some(plural), is_among_objects: true };
    match Vec::from_iter(stem.split('/'))[..] {
        [.., "resources", resource, "namespaces", _, _]
        | [.., "resources", resource, _, "namespaces", _, _]
        | [.., "resources", resource, "cluster", _]
        | [.., "resources", resource, _, "cluster", _] => objects(None, resource.split('.').next().unwrap_or(resource)),
        [.., "cluster-scoped-resources", _, plural] | [.., "cluster-scoped-resources", _, plural, _] => {
            objects(None, plural)
        }
        [.., "namespaces", _, "pods", _, _] => objects(None, "pods"),
        [.., "namespaces", namespace, _, plural] => objects(Some(namespace), plural),
        [.., "namespaces", _, _, plural, _] => objects(None, plural),
        [.., "namespaces", namespace, name] if namespace == name => objects(None, "namespaces"),
        [.., namespace, file] if CLUSTER_INFO_FILES.contains(&file) => {
            Layout { namespace: Some(namespace), ..Layout::default() }
        }
        _ => Layout::default(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_gives_the_namespace_of_a_list_and_the_plural() {
        let table = [
            ("resources/mice.zoo.test/namespaces/shop/a.json", None, Some("mice")),
            ("resources/mice.zoo.test/v1-preferredversion/namespaces/shop/a.b.json", None, Some("mice")),
            ("resources/nodes/cluster/a.json", None, Some("nodes")),
            ("image/namespaces/shop/core/pods.yaml", Some("shop"), Some("pods")),
            ("image/namespaces/shop/zoo.test/mice/a.yaml", None, Some("mice")),
            ("image/namespaces/shop/pods/web/web.yaml", None, Some("pods")),
            ("image/namespaces/shop/shop.yaml", None, Some("namespaces")),
            ("image/cluster-scoped-resources/core/nodes/a.yaml", None, Some("nodes")),
            ("shop/pods.json", Some("shop"), None),
            ("shop/mine.json", None, None),
        ];
        for (path, namespace, plural) in table {
            let layout = super::of(path);
            assert_eq!((layout.namespace, layout.plural), (namespace, plural), "{path}");
        }
    }
}
