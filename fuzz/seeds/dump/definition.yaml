apiVersion: v1
items:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: widgets.a.test
    uid: u8
    deletionTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [customresourcecleanup.apiextensions.k8s.io]
  spec:
    group: a.test
    scope: Cluster
    names: {kind: Widget, plural: widgets}
    versions: [{name: v1, served: true, storage: true}]
- apiVersion: a.test/v1
  kind: Widget
  metadata:
    name: one
    uid: u9
    deletionTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [a.test/hold, orphan]
    managedFields: [{manager: op, fieldsV1: {"f:metadata": {"f:finalizers": {"v:\"a.test/hold\"": {}}}}}]
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata:
    name: op
    namespace: shop
    uid: l1
    ownerReferences: [{apiVersion: a.test/v1, kind: Widget, name: one, uid: u9, blockOwnerDeletion: true}]
  spec: {holderIdentity: op_1, leaseDurationSeconds: 15, renewTime: "2026-01-01T00:00:00Z"}
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: once
    namespace: shop
    uid: j1
    ownerReferences: [{apiVersion: a.test/v1, kind: Widget, name: one, uid: u9, blockOwnerDeletion: true}]
  spec: {ttlSecondsAfterFinished: 5}
kind: List
