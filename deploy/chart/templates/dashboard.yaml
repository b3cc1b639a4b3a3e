{{- $dashboard := (.Values.monitor | default dict).dashboard | default dict }}
{{- if $dashboard.enabled }}
{{- $this := list . (dict "name" (printf "%s-dashboard" (include "sexton.fullname" .)) "component" "dashboard") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (include "sexton.metadata" $this | fromYaml) (pick $dashboard "labels") | toYaml | nindent 2 }}
data:
  sexton.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
