# What each key of `loops` in the values stands for: its part in names, its name in --controllers, and its RBAC.
# A dry run gets only `reads`. Kinds can appear at any time, so rules for all kinds need a wildcard.

garbageCollector:
  component: garbage-collector
  controller: garbage-collector-controller
  reads:
    - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
  writes:
    - {apiGroups: ["*"], resources: ["*"], verbs: [delete, patch]}
    # OwnerReferencesPermissionEnforcement asks for this when an object names one owner twice, blocking only once.
    - {apiGroups: ["*"], resources: ["*/finalizers"], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create]}

namespace:
  component: namespace
  controller: namespace-controller
  reads:
    - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
  writes:
    - {apiGroups: ["*"], resources: ["*"], verbs: [delete]}
    - {apiGroups: [""], resources: [namespaces/status], verbs: [patch]}
    - {apiGroups: [""], resources: [namespaces/finalize], verbs: [update]}
    - {apiGroups: [""], resources: [events], verbs: [create]}

resourceQuota:
  component: resource-quota
  controller: resourcequota-controller
  reads:
    - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
    # Discovery is checked against these.
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
    - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get]}
  writes:
    - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
