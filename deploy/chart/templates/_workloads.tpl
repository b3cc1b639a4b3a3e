{{/*
The Deployments that the values ask for, as a JSON list. Every other template ranges over it, so a new kind of pod is
one more entry: name, component, args, rules (for its ClusterRole), lease (empty for none), replicas, and pod (the pod
settings).
*/}}
{{- define "sexton.workloads" -}}
{{- $fullname := include "sexton.fullname" . }}
{{- $split := eq .Values.layout "split" }}

{{- $groups := list }}
{{- $enabled := list }}
{{- range $key, $loop := .Files.Get "loops.yaml" | fromYaml }}
  {{- $values := get $.Values.loops $key | default dict }}
  {{- $own := omit $values "enabled" }}
  {{- if and $own (not $split) }}
    {{- fail (printf "loops.%s has pod settings of its own, which need layout=split" $key) }}
  {{- end }}
  {{- if $values.enabled }}
    {{- $enabled = append $enabled $loop }}
    {{- $name := printf "%s-%s" $fullname $loop.component }}
    {{- $groups = append $groups (dict "name" $name "component" $loop.component "loops" (list $loop) "own" $own) }}
  {{- end }}
{{- end }}
{{- if not $enabled }}
  {{- fail "every loop is switched off: enable one under loops" }}
{{- end }}
{{- if not $split }}
  {{- $groups = list (dict "name" $fullname "component" "controllers" "loops" $enabled "own" dict) }}
{{- end }}

{{- $workloads := list }}
{{- range $groups }}
  {{- $pod := omit $.Values "loops" }}
  {{- range $key, $value := .own }}
    {{- $_ := set $pod $key $value }}
  {{- end }}

  {{- $controllers := list }}
  {{- $rules := list }}
  {{- range .loops }}
    {{- $controllers = append $controllers .controller }}
    {{- $rules = concat $rules .reads (ternary list .writes $.Values.dryRun) }}
  {{- end }}

  {{- $workload := dict "name" .name "component" .component "rules" (uniq $rules) "pod" $pod }}
  {{- $args := list "run" (printf "--controllers=%s" (join "," $controllers)) }}
  {{- if $.Values.dryRun }}
    {{- $args = append $args "--dry-run=true" }}
    {{- $workload = merge $workload (dict "lease" "" "replicas" (min 1 $pod.replicas)) }}
  {{- else }}
    {{- $args = append $args (printf "--leader-elect-resource-namespace=%s" $.Release.Namespace) }}
    {{- $args = append $args (printf "--leader-elect-resource-name=%s" .name) }}
    {{- $workload = merge $workload (dict "lease" .name "replicas" $pod.replicas) }}
  {{- end }}
  {{- $workloads = append $workloads (set $workload "args" $args) }}
{{- end }}
{{- toJson $workloads }}
{{- end }}
