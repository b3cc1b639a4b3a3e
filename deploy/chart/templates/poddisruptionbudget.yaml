{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- if and $.Values.podDisruptionBudget.enabled (gt (int .replicas) 1) }}
{{- $this := list $ $workload }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sexton.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  # A pod that cannot start must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "sexton.selector" $this | nindent 6 }}
{{- end }}
{{- end }}
