# combined: one Deployment runs every loop, with one set of watches.
# split: each loop has its own Deployment, ServiceAccount, Lease and RBAC.
layout: combined

# In the split layout a loop may also set any of the pod settings below, which replaces the shared value.
loops:
  garbageCollector:
    enabled: true
  namespace:
    enabled: true
  resourceQuota:
    enabled: true
  podGarbageCollector:
    enabled: false
  ttlAfterFinished:
    enabled: false

# With either source, the loops look after other clusters and not this one, and the replicas divide them.
clusters:
  # A label selector for Secrets that each hold one cluster's kubeconfig, such as cluster.x-k8s.io/cluster-name.
  secretSelector: ""
  # Empty for every namespace.
  secretNamespace: ""
  # Let those Secrets name exec plugins, auth providers and local files.
  trustSecrets: false
  # One Secret in the release's namespace, with a kubeconfig under each key.
  folderSecret: ""

# Log what would be written. RBAC is then read-only, and each Deployment has one replica and no Lease.
dryRun: false
# Give a dry run the rights to write, which the server demands before it says whether admission would refuse a write.
dryRunChecksAdmission: false

# Have each loop act as kube-controller-manager's ServiceAccount for it, which admission policies often exempt by name.
useServiceAccountCredentials: false

# Keeps each Deployment's requests for its Lease out of the API server's queue for its other work.
flowSchema:
  enabled: true
  # A PriorityLevelConfiguration that exists. Every cluster has this one.
  priorityLevel: leader-election

# No image is published: build deploy/Dockerfile, push it, and name it here.
image:
  repository: sexton
  # Empty for the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""

# sexton-aws, as a pod of its own. It may also set any of the pod settings below, and does not share extraArgs.
aws:
  enabled: false
  # The NAME in the tag kubernetes.io/cluster/NAME.
  clusterName: ""
  # Empty if a pod identity or env gives it.
  region: ""
  controllers: [service, volume, sweep]
  # One for each zone. Internet-facing load balancers use publicSubnets, if there are any.
  subnets: []
  publicSubnets: []
  # For a pod identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  env: []
  image:
    repository: sexton-aws
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent

# sexton-openstack, likewise.
openstack:
  enabled: false
  # As in cloud-provider-openstack's --cluster-name.
  clusterName: ""
  # A Secret with the key clouds.yaml, which is mounted at /etc/openstack. Or else set the OS_* variables in env.
  cloudsSecret: ""
  # The entry in clouds.yaml, if it has several.
  cloud: ""
  controllers: [service, volume, sweep]
  # The ids of the subnet for load balancers, and of the external network for internet-facing ones.
  subnet: ""
  floatingNetwork: ""
  # Octavia's provider. Empty for the cloud's default.
  provider: ""
  serviceAccountAnnotations: {}
  env: []
  image:
    repository: sexton-openstack
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent

# sexton-gce, likewise.
gce:
  enabled: false
  # The name with which it marks what it creates.
  clusterName: ""
  project: ""
  controllers: [service, volume, sweep]
  # The nodes' subnet, as projects/PROJECT/regions/REGION/subnetworks/NAME, and their network tags.
  subnet: ""
  nodeTags: []
  # A Secret with a service account's key under key.json. Empty to use the metadata server.
  keySecret: ""
  # For Workload Identity, such as iam.gke.io/gcp-service-account.
  serviceAccountAnnotations: {}
  env: []
  image:
    repository: sexton-gce
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent

# sexton monitor, as a pod of its own that only reads. To install nothing else, switch off every loop.
# It may also set any of the pod settings below, and does not share extraArgs.
monitor:
  enabled: false
  # The label `cluster` of its metrics. With `clusters`, it watches those and not this one.
  clusterName: local
  # A deletion counts as stuck after this long.
  olderThan: 5m
  # Rules such as namespace=ci-* or finalizer=example.com/slow.
  ignore: []
  # Of one metric, for one cluster.
  maxSeries: 500
  replicas: 1
  priorityClassName: ""
  # A ConfigMap for Grafana's sidecar, which finds it by its labels.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# sexton guard, the admission webhook for deletions. To install nothing else, switch off every loop.
# It may also set any of the pod settings below, and does not share extraArgs.
guard:
  enabled: false
  # warn or enforce.
  mode: warn
  # Rules beside protected: data-loss, stuck and partial.
  failOn: []
  # 0 for no limit.
  maxDeleted: 0
  # The chart's own controllers are exempt already.
  exemptUsers: []
  exemptGroups: []
  # After this long, the API server lets a deletion through.
  timeoutSeconds: 3
  # For an API server that cannot reach Services: where it reaches the pods' port 9443, as https://HOST:PORT.
  url: ""
  # Without cert-manager, the chart makes a certificate for ten years and keeps it on upgrades.
  certManager:
    enabled: false
    # Empty for a self-signed Issuer of the chart's own.
    issuerRef: {}
  replicas: 2

# Pod settings.
replicas: 2
extraArgs: []
env: []
serviceAccountAnnotations: {}
# Memory grows with the number of objects, so no limit suits every cluster.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: system-cluster-critical
# A constraint without a labelSelector gets that of its Deployment.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
podAnnotations: {}
podLabels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Patient, because a restart lists the whole cluster again.
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5

# For each Deployment with more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

metrics:
  # Also serves the probes.
  port: 10270
  service:
    enabled: true
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    stuckDeletionSeconds: 3600
    # Where your copy of this page is. Each alert's runbook_url adds the alert's name to it.
    runbookUrl: docs/runbooks.md
