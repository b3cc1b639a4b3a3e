{{/* The guard's entry among the workloads. It takes (list $ otherWorkloads). */}}
{{- define "sexton.guard" -}}
{{- $root := first . }}
{{- $guard := $root.Values.guard }}
{{- $pod := omit $root.Values "loops" "aws" "monitor" "guard" "extraArgs" }}
{{- range $key, $value := $guard }}
  {{- $_ := set $pod $key $value }}
{{- end }}
{{- $args := list "guard" (printf "--mode=%s" ($guard.mode | default "warn")) "--webhook-address=:9443" }}
{{- $args = concat $args (list "--tls-cert-file=/etc/sexton/tls/tls.crt" "--tls-private-key-file=/etc/sexton/tls/tls.key") }}
{{- with $guard.failOn }}
  {{- $args = append $args (printf "--fail-on=%s" (join "," .)) }}
{{- end }}
{{- with int $guard.maxDeleted }}
  {{- $args = append $args (printf "--max-deleted=%d" .) }}
{{- end }}
{{- range last . }}
  {{- if .lease }}
    {{- $args = append $args (printf "--exempt-user=system:serviceaccount:%s:%s" $root.Release.Namespace .name) }}
  {{- end }}
{{- end }}
{{- range $guard.exemptUsers }}
  {{- $args = append $args (printf "--exempt-user=%s" .) }}
{{- end }}
{{- range $guard.exemptGroups }}
  {{- $args = append $args (printf "--exempt-group=%s" .) }}
{{- end }}
{{- $name := printf "%s-guard" (include "sexton.fullname" $root) }}
{{- $workload := dict "name" $name "component" "guard" "args" $args "lease" "" "replicas" $pod.replicas "pod" $pod }}
{{- toJson (merge $workload (dict "rules" (include "sexton.guardRules" . | fromYamlArray) "tlsSecret" (printf "%s-tls" $name))) }}
{{- end }}

{{- define "sexton.guardRules" -}}
- {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
