{{- range include "kpssh.deployments" . | fromJsonArray }}
{{- $config := .config }}
{{- $env := dict "METRICS_PORT" $config.ports.metrics "HEALTH_PROBE_PORT" $config.ports.health }}
{{- if eq .process "run" }}{{ $_ := set $env "BIND_ADDRESS" "*" }}{{ end }}
{{- range $key, $value := $config.settings }}
{{- $_ := set $env (snakecase $key | upper) $value }}
{{- end }}
{{- if has "power" .runs }}
{{- $env = merge $env (dict "WEBHOOK_PORT" $config.ports.webhook "WEBHOOK_SECRET" $config.webhook.secretName) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "kpssh.metadata" (dict "root" $ "name" .name "labels" .selector) }}
spec:
  replicas: {{ $config.replicas }}
  revisionHistoryLimit: 3
  strategy:
    rollingUpdate:
      {{- /* On the host's network the old pod holds the ports that the new one needs. */}}
      maxSurge: {{ if $config.hostNetwork }}0{{ else }}1{{ end }}
      maxUnavailable: {{ if $config.hostNetwork }}1{{ else }}0{{ end }}
  selector:
    matchLabels:
      {{- toYaml .selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- mergeOverwrite (dict) ($config.podLabels | default dict) .selector | toYaml | nindent 8 }}
      {{- with $config.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kpssh.account" (dict "root" $ "process" .process) }}
      {{- if $config.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "kpssh.pod" (dict "root" $ "config" $config "selector" .selector) | nindent 6 }}
      containers:
        - name: {{ .process }}
          args: [{{ .process }}{{ with .segment }}, {{ printf "--segment=%s" . | quote }}{{ end }}]
          {{- include "kpssh.container" (dict "root" $ "config" $config "env" $env) | nindent 10 }}
          ports:
            {{- /* `run` puts each process ten ports above the last. The pod is as ready as its provider. */}}
            {{- range $at, $_ := .runs }}
            - {name: {{ index (include "kpssh.metricsPorts" $ | fromJsonArray) $at }}, containerPort: {{ add $config.ports.metrics (mul 10 $at) }}}
            {{- end }}
            - {name: health, containerPort: {{ add $config.ports.health (ternary 10 0 (eq .process "run")) }}}
            {{- if has "power" .runs }}
            - {name: webhook, containerPort: {{ $config.ports.webhook }}}
            {{- end }}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "readinessProbe" "/readyz" "livenessProbe" "/healthz" }}
          {{- with get $config $probe }}
          {{ $probe }}:
            {{- merge (deepCopy .) (dict "httpGet" (dict "path" $path "port" "health")) | toYaml | nindent 12 }}
          {{- end }}
          {{- end }}
{{- if $config.podDisruptionBudget.enabled }}
{{- $budget := omit $config.podDisruptionBudget "enabled" | default (dict "maxUnavailable" 1) }}
{{- if gt (len $budget) 1 }}
{{- fail (printf "podDisruptionBudget of %s has both minAvailable and maxUnavailable; set one" .name) }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "kpssh.metadata" (dict "root" $ "name" .name "labels" .selector) }}
spec:
  {{- toYaml $budget | nindent 2 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml .selector | nindent 6 }}
{{- end }}
{{- end }}
