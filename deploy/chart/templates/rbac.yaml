{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- $this := list $ $workload }}
{{- $metadata := include "sexton.metadata" $this | fromYaml }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" .name "namespace" $.Release.Namespace) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
  {{- with .pod.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- if .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- omit $metadata "namespace" | toYaml | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- omit $metadata "namespace" | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .name }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- if and .clusters .clusters.secretSelector .clusters.secretNamespace }}
{{- $there := merge (dict "name" (printf "%s-secrets" .name) "namespace" .clusters.secretNamespace) $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $there | nindent 2 }}
rules:
  {{- include "sexton.secretRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $there | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $there.name }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- if .kubeSystemRules }}
{{- $there := merge (dict "name" (printf "%s-loops" .name) "namespace" "kube-system") $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $there | nindent 2 }}
rules:
  {{- toYaml .kubeSystemRules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $there | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $there.name }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- if .lease }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- if .clusters }}
  # Each replica and each cluster has a Lease, whose names are not known here.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, list, patch, watch]
  {{- else }}
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .lease }}]
    verbs: [get, update, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
