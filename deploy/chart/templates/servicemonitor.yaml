{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if $monitor.enabled }}
{{- if not .Values.metrics.service.enabled }}
{{- fail "metrics.serviceMonitor needs metrics.service" }}
{{- end }}
{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- $this := list $ $workload }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "sexton.metadata" $this | fromYaml) (pick $monitor "labels") | toYaml | nindent 2 }}
spec:
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $monitor.interval | quote }}
      {{- if eq .component "monitor" }}
      # Its label `namespace` is that of the objects that it counts.
      honorLabels: true
      {{- end }}
  selector:
    matchLabels:
      {{- include "sexton.selector" $this | nindent 6 }}
{{- end }}
{{- end }}
