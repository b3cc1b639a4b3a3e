apiVersion: v1
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: shop
    uid: u2
    deletionTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [foregroundDeletion]
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web
    namespace: shop
    uid: u3
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: u2, blockOwnerDeletion: true}]
    deletionTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [foregroundDeletion]
- apiVersion: v1
  kind: Pod
  metadata:
    name: web
    namespace: shop
    uid: u4
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: u3, blockOwnerDeletion: true}]
    deletionTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [a.test/hold]
    deletionGracePeriodSeconds: 30
  spec: {nodeName: n1}
- apiVersion: v1
  kind: Node
  metadata:
    name: n1
    uid: n1
  status:
    conditions: [{type: Ready, status: Unknown, lastTransitionTime: "2026-01-01T00:00:00Z"}]
kind: List
