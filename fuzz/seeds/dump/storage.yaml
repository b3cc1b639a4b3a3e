Warning: old
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  namespace: shop
  uid: u5
  deletionTimestamp: "2026-01-01T00:00:00Z"
  finalizers: [kubernetes.io/pvc-protection]
spec: {volumeName: disk}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: disk
  uid: u6
  deletionTimestamp: "2026-01-01T00:00:00Z"
  finalizers: [kubernetes.io/pv-protection]
spec:
  persistentVolumeReclaimPolicy: Delete
  claimRef: {namespace: shop, name: data, uid: u5}
status: {phase: Bound}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  uid: u4
spec:
  nodeName: n1
  volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata:
  name: va
  uid: a1
  deletionTimestamp: "2026-01-01T00:00:00Z"
  finalizers: [external-attacher/a]
spec: {attacher: a, nodeName: n1, source: {persistentVolumeName: disk}}
