{{/* A Prometheus rule file. A ServiceMonitor names each job after its Service. */}}
{{- define "sexton.alerts" -}}
{{- $workloads := include "sexton.workloads" . | fromJsonArray }}
{{- $jobs := list }}
{{- $monitor := "" }}
{{- range $workloads }}
{{- $jobs = append $jobs .name }}
{{- if eq .component "monitor" }}
{{- $monitor = .name }}
{{- end }}
{{- end }}
{{- $runbooks := .Values.metrics.prometheusRule.runbookUrl | default "docs/runbooks.md" }}
{{- $controllers := printf "namespace=%q, job=~%q" .Release.Namespace (without $jobs $monitor | join "|") }}
{{- $ours := printf "namespace=%q, job=~%q" .Release.Namespace (join "|" $jobs) -}}
groups:
  - name: sexton
    rules:
      - alert: SextonDeletionStuck
        expr: max by (namespace, cluster) (sexton_oldest_deletion_seconds{ {{- $controllers -}} }) > {{ int .Values.metrics.prometheusRule.stuckDeletionSeconds }}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A deletion is stuck.
          description: An object has outlived its deletionTimestamp by {{ "{{ $value | humanizeDuration }}" }}. Look at its finalizers, and at Events from sexton.
          runbook_url: {{ printf "%s#sextondeletionstuck" $runbooks | quote }}
      - alert: SextonKindUnsynced
        expr: max by (namespace, cluster, kind) (sexton_kind_unsynced{ {{- $ours -}} }) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A kind cannot be listed or watched.
          description: Objects of {{ "{{ $labels.kind }}" }} are neither collected nor counted.
          runbook_url: {{ printf "%s#sextonkindunsynced" $runbooks | quote }}
      - alert: SextonAPIUnavailable
        expr: max by (namespace, cluster, api) (sexton_api_unavailable{ {{- $ours -}} }) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A registered API does not answer.
          description: No namespace finishes deleting until {{ "{{ $labels.api }}" }} answers or its APIService is removed.
          runbook_url: {{ printf "%s#sextonapiunavailable" $runbooks | quote }}
      - alert: SextonClusterDown
        # One replica that is cut off counts, since it may be the only one that has the cluster.
        expr: min by (namespace, job, cluster) (sexton_cluster_up{ {{- $ours -}} }) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A cluster is unreachable, or rejects Sexton's credentials.
          description: A replica of {{ "{{ $labels.job }}" }} can do no work{{ "{{ with $labels.cluster }} on {{ . }}{{ end }}" }}. Its log says why.
          runbook_url: {{ printf "%s#sextonclusterdown" $runbooks | quote }}
      - alert: SextonWritesRefused
        # A refused write is tried again, so a refusal that lasts outlives the window and one that passed does not.
        expr: sum by (namespace, cluster, controller, kind) (increase(sexton_writes_refused_total{ {{- $ours -}} }[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Admission or RBAC refuses Sexton's writes.
          description: Writes of {{ "{{ $labels.controller }}" }} to {{ "{{ $labels.kind }}" }} are refused. The log quotes the server's reason.
          runbook_url: {{ printf "%s#sextonwritesrefused" $runbooks | quote }}
      - alert: SextonWorkWaiting
        expr: max by (namespace, cluster, controller, reason) (sexton_oldest_wait_seconds{ {{- $ours -}} }) > 600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A controller has been waiting for a long time.
          description: Work of {{ "{{ $labels.controller }}" }} has waited for {{ "{{ $value | humanizeDuration }}" }}, with the reason {{ "{{ $labels.reason }}" }}.
          runbook_url: {{ printf "%s#sextonworkwaiting" $runbooks | quote }}
      - alert: SextonCascadeHeld
        expr: max by (namespace, cluster) (sexton_held_cascades{ {{- $ours -}} }) > 0
        labels: {severity: warning}
        annotations:
          summary: The brake holds a deletion.
          description: Someone has to release or rescue it. Run sexton why.
          runbook_url: {{ printf "%s#sextoncascadeheld" $runbooks | quote }}
      {{- range $workloads }}
      {{- if and .lease .replicas }}
      - alert: SextonNoLeader
        # Also fires when no replica is left to scrape.
        expr: absent(sexton_leader{namespace={{ quote $.Release.Namespace }}, job={{ quote .name }}} == 1)
        for: 5m
        labels: {severity: critical, lease: {{ .lease }}}
        annotations:
          summary: No replica leads.
          description: No replica of {{ .name }} reports that it holds the Lease, so its loops may be doing nothing.
          runbook_url: {{ printf "%s#sextonnoleader" $runbooks | quote }}
      {{- end }}
      {{- end }}
      {{- with $monitor }}
      - alert: SextonObjectsStuck
        # By cause and not by namespace, since forty namespaces behind one API are one problem.
        expr: sum by (cluster, cause, finalizer) (max without (instance, pod) (sexton_stuck_objects{job={{ quote . }}})) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Deletions are stuck.
          description: {{ "Deletions in {{ $labels.cluster }} are stuck with the cause {{ $labels.cause }}, {{ $value }} in all." }} Run sexton why.
          runbook_url: {{ printf "%s#sextonobjectsstuck" $runbooks | quote }}
      - alert: SextonFindings
        expr: sum by (cluster, problem) (max without (instance, pod) (sexton_findings{job={{ quote . }}, problem!="UnavailableAPI"})) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Objects have broken references, or quotas are wrong.
          description: {{ "Objects in {{ $labels.cluster }} have the problem {{ $labels.problem }}, {{ $value }} in all." }} Run sexton scan.
          runbook_url: {{ printf "%s#sextonfindings" $runbooks | quote }}
      - alert: SextonMonitorAbsent
        expr: absent(sexton_build_info{namespace={{ quote $.Release.Namespace }}, job={{ quote . }}})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The monitor cannot be scraped.
          description: No stuck deletion is reported until {{ . }} is back.
          runbook_url: {{ printf "%s#sextonmonitorabsent" $runbooks | quote }}
      {{- end }}
{{- end }}
