{{/*
The Deployments that the values ask for, as a JSON list. Every other template ranges over it, so a new kind of pod is
one more entry: name, component, args, rules (for its ClusterRole), lease (empty for none), replicas, pod (the pod
settings and the image), and optionally clusters, kubeSystemRules, tlsSecret and credentials (a Secret and its folder).
*/}}
{{- define "sexton.workloads" -}}
{{- $fullname := include "sexton.fullname" . }}
{{- $split := eq .Values.layout "split" }}
{{- $hasMonitor := (.Values.monitor | default dict).enabled }}
{{- $hasGuard := (.Values.guard | default dict).enabled }}
{{- $clouds := include "sexton.clouds" . | fromJsonArray }}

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
{{- if not (or $enabled $clouds $hasMonitor $hasGuard) }}
  {{- fail "every loop is switched off: enable one under loops, the monitor or the guard" }}
{{- end }}
{{- if and $enabled (not $split) }}
  {{- $groups = list (dict "name" $fullname "component" "controllers" "loops" $enabled "own" dict) }}
{{- end }}

{{- $clusters := .Values.clusters }}
{{- $isFleet := or $clusters.secretSelector $clusters.folderSecret }}
{{- $mayWrite := or (not .Values.dryRun) .Values.dryRunChecksAdmission }}
{{- /* A token of a loop's account can write, so a read-only dry run gets none. */}}
{{- $usesAccounts := and .Values.useServiceAccountCredentials (or $mayWrite $isFleet) }}

{{- $workloads := list }}
{{- range $groups }}
  {{- $pod := omit $.Values "loops" }}
  {{- range $key, $value := .own }}
    {{- $_ := set $pod $key $value }}
  {{- end }}

  {{- $controllers := list }}
  {{- $rules := list }}
  {{- $kubeSystemRules := list }}
  {{- range .loops }}
    {{- $controllers = append $controllers .controller }}
    {{- $rules = concat $rules .reads }}
    {{- if $usesAccounts }}
      {{- $tokens := dict "apiGroups" (list "") "resources" (list "serviceaccounts/token") "verbs" (list "create") }}
      {{- $kubeSystemRules = append $kubeSystemRules (set $tokens "resourceNames" (list .account)) }}
    {{- else }}
      {{- $rules = concat $rules .gets (ternary list .writes (not $mayWrite)) }}
    {{- end }}
    {{- if $mayWrite }}
      {{- $rules = concat $rules .creates }}
      {{- $kubeSystemRules = concat $kubeSystemRules .createsInKubeSystem }}
    {{- end }}
  {{- end }}
  {{- if and $usesAccounts (not $.Values.dryRun) }}
    {{- /* An account is missing if kube-controller-manager never ran its loop. RBAC cannot limit a create to one name. */}}
    {{- $accounts := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "verbs" (list "create") }}
    {{- $kubeSystemRules = append $kubeSystemRules $accounts }}
  {{- end }}

  {{- $workload := dict "name" .name "component" .component "rules" (uniq $rules) "pod" $pod }}
  {{- $args := list "run" (printf "--controllers=%s" (join "," $controllers)) }}
  {{- if $usesAccounts }}
    {{- $args = append $args "--use-service-account-credentials=true" }}
  {{- end }}
  {{- if $isFleet }}
    {{- $fleet := include "sexton.fleet" $clusters | fromJson }}
    {{- $_ := set $workload "clusters" $clusters }}
    {{- $_ := set $workload "rules" $fleet.rules }}
    {{- $args = concat $args $fleet.args }}
  {{- else }}
    {{- $_ := set $workload "kubeSystemRules" $kubeSystemRules }}
  {{- end }}
  {{- if $.Values.dryRun }}
    {{- $args = append $args "--dry-run=true" }}
    {{- if not $.Values.dryRunChecksAdmission }}
      {{- $args = append $args "--dry-run-checks-admission=false" }}
    {{- end }}
    {{- $workload = merge $workload (dict "lease" "" "replicas" (min 1 $pod.replicas)) }}
  {{- else }}
    {{- $args = append $args (printf "--leader-elect-resource-namespace=%s" $.Release.Namespace) }}
    {{- $args = append $args (printf "--leader-elect-resource-name=%s" .name) }}
    {{- $workload = merge $workload (dict "lease" .name "replicas" $pod.replicas) }}
  {{- end }}
  {{- $workloads = append $workloads (set $workload "args" $args) }}
{{- end }}
{{- $workloads = concat $workloads $clouds }}
{{- if $hasMonitor }}
  {{- $workloads = append $workloads (include "sexton.monitor" . | fromJson) }}
{{- end }}
{{- if $hasGuard }}
  {{- $workloads = append $workloads (include "sexton.guard" (list . $workloads) | fromJson) }}
{{- end }}
{{- toJson $workloads }}
{{- end }}

{{/* Takes the value `clusters`, and gives the args and the ClusterRole's rules with which a pod finds them. */}}
{{- define "sexton.fleet" -}}
{{- $args := list }}
{{- $rules := list }}
{{- if .folderSecret }}
  {{- $args = append $args "--clusters-from-dir=/etc/sexton/clusters" }}
{{- end }}
{{- if .secretSelector }}
  {{- $args = append $args (printf "--clusters-from-secrets=%s" .secretSelector) }}
  {{- $args = append $args (printf "--trust-secrets=%t" .trustSecrets) }}
  {{- if .secretNamespace }}
    {{- $args = append $args (printf "--secrets-namespace=%s" .secretNamespace) }}
  {{- else }}
    {{- $rules = include "sexton.secretRules" . | fromYamlArray }}
  {{- end }}
{{- end }}
{{- toJson (dict "args" $args "rules" $rules) }}
{{- end }}

{{- define "sexton.secretRules" -}}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- end }}
