{{- range $workload := include "sexton.workloads" . | fromJsonArray }}
{{- $this := list $ $workload }}
{{- $selector := include "sexton.selector" $this | fromYaml }}
{{- $image := .pod.image }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sexton.metadata" $this | nindent 2 }}
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "sexton.labels" $this | fromYaml) (.pod.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .pod.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .name }}
      automountServiceAccountToken: true
      securityContext:
        {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .pod "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .pod.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $labelSelector := .labelSelector | default (dict "matchLabels" $selector) }}
        {{- set . "labelSelector" $labelSelector | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: sexton
          {{- if $image.digest }}
          image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" $image.repository ($image.tag | default $.Chart.AppVersion) | quote }}
          {{- end }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            {{- $address := printf "--http-address=:%d" (int $.Values.metrics.port) }}
            {{- concat .args (list $address) (.pod.extraArgs | default list) | toYaml | nindent 12 }}
          {{- with .pod.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ int $.Values.metrics.port }}
            {{- if .tlsSecret }}
            - name: webhook
              containerPort: 9443
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            {{- with $.Values.livenessProbe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            {{- with $.Values.readinessProbe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- toYaml .pod.resources | nindent 12 }}
          securityContext:
            {{- toYaml $.Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/sexton/tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ . }}}}
          {{- end }}
          {{- with and .credentials .credentials.secret }}
          volumeMounts:
            - {name: credentials, mountPath: {{ $workload.credentials.folder }}, readOnly: true}
      volumes:
        - {name: credentials, secret: {secretName: {{ quote . }}}}
          {{- end }}
          {{- with and .clusters .clusters.folderSecret }}
          volumeMounts:
            - {name: clusters, mountPath: /etc/sexton/clusters, readOnly: true}
      volumes:
        - {name: clusters, secret: {secretName: {{ quote . }}}}
          {{- end }}
{{- end }}
