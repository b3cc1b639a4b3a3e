{{/* Short enough to take a component's name and still be a DNS label. */}}
{{- define "sexton.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-sexton" .Release.Name) (contains "sexton" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* The templates below take (list $ workload). */}}
{{- define "sexton.selector" -}}
app.kubernetes.io/name: sexton
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ (last .).component }}
{{- end }}

{{- define "sexton.labels" -}}
{{- $root := first . -}}
{{ include "sexton.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "sexton.metadata" -}}
name: {{ (last .).name }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "sexton.labels" . | nindent 2 }}
{{- end }}
