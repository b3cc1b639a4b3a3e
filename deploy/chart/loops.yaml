# What each key of `loops` in the values stands for: its part in names, its name in --controllers, its ServiceAccount in
# kube-system for useServiceAccountCredentials, and its RBAC. That account takes over `gets` and `writes`.
# A dry run gets only `reads` and `gets`. Kinds can appear at any time, so rules for all kinds need a wildcard.
# A test checks this file against the registry of controllers in sexton-core.

garbageCollector:
  component: garbage-collector
  controller: garbage-collector-controller
  account: generic-garbage-collector
  reads: &reads
    - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
    # Discovery is checked against these.
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
    - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get]}
  gets: &gets
    - {apiGroups: ["*"], resources: ["*"], verbs: [get]}
  writes:
    - {apiGroups: ["*"], resources: ["*"], verbs: [delete, patch]}
    # OwnerReferencesPermissionEnforcement asks for this when an object names one owner twice, blocking only once.
    - {apiGroups: ["*"], resources: ["*/finalizers"], verbs: [update]}
  creates: &events
    - {apiGroups: [""], resources: [events], verbs: [create]}
  createsInKubeSystem:
    # One for each owner that was released before its dependents could all be read.
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}

namespace:
  component: namespace
  controller: namespace-controller
  account: namespace-controller
  reads: *reads
  gets: *gets
  writes:
    - {apiGroups: ["*"], resources: ["*"], verbs: [delete]}
    - {apiGroups: [""], resources: [namespaces/status], verbs: [patch]}
    - {apiGroups: [""], resources: [namespaces/finalize], verbs: [update]}
  creates: *events
  createsInKubeSystem: []

resourceQuota:
  component: resource-quota
  controller: resourcequota-controller
  account: resourcequota-controller
  reads: *reads
  gets: []
  writes:
    - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
  creates: *events
  createsInKubeSystem: []

podGarbageCollector:
  component: pod-gc
  controller: pod-garbage-collector-controller
  account: pod-garbage-collector
  reads:
    - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
    - &definitions {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
    - &services {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list, watch]}
  gets:
    - {apiGroups: [""], resources: [nodes], verbs: [get]}
  writes:
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  creates: *events
  createsInKubeSystem: []

ttlAfterFinished:
  component: job-ttl
  controller: ttl-after-finished-controller
  account: ttl-after-finished-controller
  reads:
    - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
    # A protected pod keeps its Job.
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
    - *definitions
    - *services
  gets: []
  writes:
    - {apiGroups: [batch], resources: [jobs], verbs: [delete]}
  creates: *events
  createsInKubeSystem: []
