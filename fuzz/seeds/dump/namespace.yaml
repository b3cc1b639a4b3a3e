apiVersion: v1
items:
- apiVersion: v1
  kind: Namespace
  metadata:
    name: shop
    uid: u1
    deletionTimestamp: "2026-01-01T00:00:00Z"
  spec: {finalizers: [kubernetes]}
  status:
    conditions: [{type: NamespaceDeletionContentFailure, status: "True", message: "a\e[2Jb"}]
- apiVersion: v1
  kind: Service
  metadata:
    name: "w\u202e\n'b"
    namespace: shop
    uid: s1
    deletionTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [service.kubernetes.io/load-balancer-cleanup]
  spec: {type: LoadBalancer}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata:
    name: v1.b.test
    uid: a1
  spec: {group: b.test, version: v1, service: {namespace: shop, name: web}}
  status:
    conditions: [{type: Available, status: "False"}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata:
    name: hook
    uid: h1
  webhooks:
  - name: h.a.test
    failurePolicy: Fail
    clientConfig: {service: {namespace: shop, name: web}}
    rules: [{apiGroups: &all ["*"], apiVersions: *all, resources: *all, operations: *all}]
kind: List
