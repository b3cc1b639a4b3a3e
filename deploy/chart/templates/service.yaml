{{- if .Values.metrics.service.enabled }}
{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- $this := list $ $workload }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sexton.metadata" $this | nindent 2 }}
spec:
  # Each replica has metrics of its own, so there is nothing to balance.
  clusterIP: None
  ports:
    - name: http
      port: {{ int $.Values.metrics.port }}
      targetPort: http
  selector:
    {{- include "sexton.selector" $this | nindent 4 }}
{{- end }}
{{- end }}
