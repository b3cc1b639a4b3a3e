# The objects against which the target `review` judges.
apiVersion: v1
items:
- apiVersion: v1
  kind: Namespace
  metadata:
    name: shop
    uid: u1
- apiVersion: v1
  kind: Namespace
  metadata:
    name: vault
    uid: v1
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: shop
    uid: u2
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web
    namespace: shop
    uid: u3
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: u2, blockOwnerDeletion: true}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: web
    namespace: shop
    uid: u4
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: u3, blockOwnerDeletion: true}]
    finalizers: [a.test/hold]
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    name: data
    namespace: shop
    uid: u5
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: u3, blockOwnerDeletion: true}]
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: disk
    uid: u6
  spec:
    persistentVolumeReclaimPolicy: Delete
    claimRef: {namespace: shop, name: data, uid: u5}
  status: {phase: Bound}
- apiVersion: v1
  kind: Secret
  metadata:
    name: key
    namespace: shop
    uid: u7
    labels: {sexton/protect: "true"}
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: once, uid: j1, blockOwnerDeletion: true}]
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: once
    namespace: shop
    uid: j1
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: shared
    namespace: shop
    uid: c1
    labels: {sexton/protect: "true"}
    ownerReferences:
    - {apiVersion: v1, kind: ConfigMap, name: loop, uid: c2}
    - {apiVersion: batch/v1, kind: Job, name: once, uid: j1}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: loop
    namespace: shop
    uid: c2
    ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: shared, uid: c1, blockOwnerDeletion: true}]
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata:
    name: widgets.a.test
    uid: u8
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
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    name: unlisted-7f3a
    namespace: vault
    uid: v2
    ownerReferences: [{apiVersion: a.test/v1, kind: Widget, name: one, uid: u9, blockOwnerDeletion: true}]
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: safe
    uid: v3
    labels: {sexton/protect: "true"}
  spec:
    persistentVolumeReclaimPolicy: Delete
    claimRef: {namespace: vault, name: unlisted-7f3a, uid: v2}
  status: {phase: Bound}
kind: List
