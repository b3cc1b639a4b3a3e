{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- if eq .component "guard" }}
{{- $guard := $.Values.guard }}
{{- $certManager := $guard.certManager | default dict }}
{{- $this := list $ $workload }}
{{- $metadata := include "sexton.metadata" $this | fromYaml }}
{{- $service := printf "%s-webhook" .name }}
{{- $dnsNames := list (printf "%s.%s.svc" $service $.Release.Namespace) }}
{{- $addresses := list }}
{{- with $guard.url }}
  {{- $host := (urlParse .).hostname }}
  {{- if regexMatch "^[0-9.]+$|:" $host }}
    {{- $addresses = list $host }}
  {{- else }}
    {{- $dnsNames = append $dnsNames $host }}
  {{- end }}
{{- end }}
{{- $hosts := concat $dnsNames $addresses | join "," }}
{{- $tls := dict }}
---
apiVersion: v1
kind: Service
metadata:
  {{- /* Another component, so that the guard's ServiceMonitor does not select it. */}}
  {{- include "sexton.metadata" (list $ (dict "name" $service "component" "guard-webhook")) | nindent 2 }}
spec:
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
  selector:
    {{- include "sexton.selector" $this | nindent 4 }}
{{- if $certManager.enabled }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  secretName: {{ .tlsSecret }}
  dnsNames: {{ toJson $dnsNames }}
  ipAddresses: {{ toJson $addresses }}
  issuerRef: {{ $certManager.issuerRef | default (dict "kind" "Issuer" "name" .name) | toJson }}
{{- else }}
{{- $earlier := lookup "v1" "Secret" $.Release.Namespace .tlsSecret }}
{{- if eq (dig "metadata" "annotations" "sexton/hosts" "" $earlier) $hosts }}
  {{- $tls = $earlier.data }}
{{- else }}
  {{- $authority := genCA .name 3650 }}
  {{- $certificate := genSignedCert .name $addresses $dnsNames 3650 $authority }}
  {{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- merge (dict "name" .tlsSecret "annotations" (dict "sexton/hosts" $hosts)) $metadata | toYaml | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- omit $metadata "namespace" | toYaml | nindent 2 }}
  {{- if $certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ printf "%s/%s" $.Release.Namespace .name | quote }}
  {{- end }}
webhooks:
  - name: guard.sexton.invalid
    admissionReviewVersions: [v1]
    # The guard must never be what is stuck.
    failurePolicy: Ignore
    timeoutSeconds: {{ $guard.timeoutSeconds | default 3 | int }}
    sideEffects: NoneOnDryRun
    clientConfig:
      {{- with $guard.url }}
      url: {{ printf "%s/validate" . | quote }}
      {{- else }}
      service: {name: {{ $service }}, namespace: {{ quote $.Release.Namespace }}, path: /validate}
      {{- end }}
      {{- with get $tls "ca.crt" }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [DELETE]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote $.Release.Namespace }}]}
    matchConditions:
      - name: no-leases-or-events
        expression: >-
          !(request.resource.group + "/" + request.resource.resource in
          ["coordination.k8s.io/leases", "/events", "events.k8s.io/events"])
{{- end }}
{{- end }}
