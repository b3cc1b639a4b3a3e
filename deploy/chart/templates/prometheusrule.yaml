{{- $rule := .Values.metrics.prometheusRule }}
{{- if $rule.enabled }}
{{- $this := list . (dict "name" (include "sexton.fullname" .) "component" "alerts") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "sexton.metadata" $this | fromYaml) (pick $rule "labels") | toYaml | nindent 2 }}
spec:
  {{- include "sexton.alerts" . | nindent 2 }}
{{- end }}
