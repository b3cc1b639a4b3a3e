{{/* The monitor's entry among the workloads. */}}
{{- define "sexton.monitor" -}}
{{- $monitor := .Values.monitor }}
{{- $pod := omit .Values "loops" "aws" "monitor" "extraArgs" }}
{{- /* `helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacked. */}}
{{- $pod = merge (dict "replicas" 1) $pod }}
{{- range $key, $value := $monitor }}
  {{- $_ := set $pod $key $value }}
{{- end }}
{{- $args := list "monitor" }}
{{- range $flag, $value := dict "cluster-name" $monitor.clusterName "older-than" $monitor.olderThan "max-series" (int $monitor.maxSeries) }}
  {{- if $value }}
    {{- $args = append $args (printf "--%s=%v" $flag $value) }}
  {{- end }}
{{- end }}
{{- range $monitor.ignore }}
  {{- $args = append $args (printf "--ignore=%s" .) }}
{{- end }}
{{- $name := printf "%s-monitor" (include "sexton.fullname" .) }}
{{- $workload := dict "name" $name "component" "monitor" "lease" "" "replicas" $pod.replicas "pod" $pod }}
{{- $clusters := .Values.clusters }}
{{- if or $clusters.secretSelector $clusters.folderSecret }}
  {{- $fleet := include "sexton.fleet" $clusters | fromJson }}
  {{- $workload = merge $workload (dict "clusters" $clusters "rules" $fleet.rules "args" (concat $args $fleet.args)) }}
{{- else }}
  {{- $workload = merge $workload (dict "rules" (include "sexton.monitorRules" . | fromYamlArray) "args" $args) }}
{{- end }}
{{- toJson $workload }}
{{- end }}

{{- define "sexton.monitorRules" -}}
- {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [get]}
{{- end }}
