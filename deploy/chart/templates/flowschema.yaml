{{- /* `helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacked. */}}
{{- $flowSchema := .Values.flowSchema | default dict }}
{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- if and .lease (dig "enabled" true $flowSchema) }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  # Fleets of one name can be in several namespaces.
  name: {{ printf "%s.%s" .name $.Release.Namespace | quote }}
  labels:
    {{- include "sexton.labels" (list $ $workload) | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ dig "priorityLevel" "leader-election" $flowSchema | quote }}
  # After the server's own schemas for leader election, and before those for all other requests of ServiceAccounts.
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ .name }}, namespace: {{ quote $.Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ quote $.Release.Namespace }}]
          {{- if .clusters }}
          verbs: [create, delete, list, patch, watch]
          {{- else }}
          # A rule cannot name the Lease, so it leaves out the verbs with which the loops collect other Leases.
          verbs: [create, get, update, watch]
          {{- end }}
{{- end }}
{{- end }}
