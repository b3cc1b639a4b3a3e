{{/* The workloads of the clouds that are enabled, as a JSON list. */}}
{{- define "sexton.clouds" -}}
{{- $workloads := list }}
{{- range $cloud := list "aws" "openstack" "gce" }}
  {{- $values := get $.Values $cloud | default dict }}
  {{- if $values.enabled }}
    {{- if $.Values.dryRun }}
      {{- fail (printf "sexton-%s has no dry run: switch off %[1]s.enabled, and try `sexton-%[1]s sweep`" $cloud) }}
    {{- end }}
    {{- /* `helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacked. */}}
    {{- $defaults := dict "controllers" (list "service" "volume" "sweep") "serviceAccountAnnotations" dict "env" list }}
    {{- $pod := merge $defaults (omit $.Values "loops" "extraArgs" "env" "serviceAccountAnnotations") }}
    {{- range $key, $value := $values }}
      {{- $_ := set $pod $key $value }}
    {{- end }}
    {{- $image := dict "repository" (printf "sexton-%s" $cloud) "pullPolicy" "IfNotPresent" }}
    {{- $_ := set $pod "image" (merge dict ($values.image | default dict) $image) }}
    {{- $own := include (printf "sexton.%s" $cloud) $pod | fromJson }}
    {{- $name := printf "%s-%s" (include "sexton.fullname" $) $cloud }}

    {{- $args := list "run" (printf "--cluster-name=%s" (required (printf "%s.clusterName is needed" $cloud) $values.clusterName)) }}
    {{- range $flag, $value := set $own.flags "controllers" (join "," $pod.controllers) }}
      {{- if $value }}
        {{- $args = append $args (printf "--%s=%s" $flag $value) }}
      {{- end }}
    {{- end }}
    {{- $args = append $args (printf "--leader-elect-resource-namespace=%s" $.Release.Namespace) }}
    {{- $args = append $args (printf "--leader-elect-resource-name=%s" $name) }}
    {{- range $variable, $value := $own.env }}
      {{- if $value }}
        {{- $_ := set $pod "env" (prepend $pod.env (dict "name" $variable "value" $value)) }}
      {{- end }}
    {{- end }}
    {{- $workload := dict "name" $name "component" $cloud "args" $args "lease" $name "replicas" $pod.replicas "pod" $pod }}
    {{- $workloads = append $workloads (merge $workload (pick $own "credentials") ($.Files.Get "cloud-rules.yaml" | fromYaml)) }}
  {{- end }}
{{- end }}
{{- toJson $workloads }}
{{- end }}

{{/* Each of these takes a cloud's values, and gives its flags, its variables and its credentials. */}}
{{- define "sexton.aws" -}}
{{- if and (not .subnets) (has "service" .controllers) }}
  {{- fail "load balancers need aws.subnets; or leave service out of aws.controllers" }}
{{- end }}
{{- $flags := dict "subnets" (join "," .subnets) "public-subnets" (join "," .publicSubnets) }}
{{- toJson (dict "flags" $flags "env" (dict "AWS_REGION" .region)) }}
{{- end }}

{{- define "sexton.openstack" -}}
{{- if and (not .subnet) (has "service" .controllers) }}
  {{- fail "load balancers need openstack.subnet; or leave service out of openstack.controllers" }}
{{- end }}
{{- if not (or .cloudsSecret .env) }}
  {{- fail "the credentials must come from openstack.cloudsSecret or openstack.env" }}
{{- end }}
{{- $flags := dict "subnet" .subnet "floating-network" .floatingNetwork "provider" .provider "os-cloud" .cloud }}
{{- toJson (dict "flags" $flags "credentials" (dict "secret" .cloudsSecret "folder" "/etc/openstack")) }}
{{- end }}

{{- define "sexton.gce" -}}
{{- if and (not (and .subnet .nodeTags)) (has "service" .controllers) }}
  {{- fail "load balancers need gce.subnet and gce.nodeTags; or leave service out of gce.controllers" }}
{{- end }}
{{- $flags := dict "project" (required "gce.project is needed" .project) "subnet" .subnet "node-tags" (join "," .nodeTags) }}
{{- $env := dict "GOOGLE_APPLICATION_CREDENTIALS" (and .keySecret "/etc/sexton/gce/key.json") }}
{{- toJson (dict "flags" $flags "env" $env "credentials" (dict "secret" .keySecret "folder" "/etc/sexton/gce")) }}
{{- end }}
