{{- $name := include "kpssh.name" . }}
{{- $component := dict "app.kubernetes.io/component" "metrics" }}
---
apiVersion: v1
kind: Service
{{ include "kpssh.metadata" (dict "root" . "name" (printf "%s-metrics" $name) "labels" $component) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "kpssh.selector" . | nindent 4 }}
  ports:
    {{- range $at, $port := include "kpssh.metricsPorts" . | fromJsonArray }}
    - {name: {{ $port }}, port: {{ add $.Values.ports.metrics (mul 10 $at) }}, targetPort: {{ $port }}}
    {{- end }}

{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "kpssh.metadata" (dict "root" $ "name" $name "labels" .labels) }}
spec:
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- merge (include "kpssh.selector" $ | fromYaml) $component | toYaml | nindent 6 }}
  endpoints:
    {{- range include "kpssh.metricsPorts" $ | fromJsonArray }}
    - port: {{ . }}
      {{- pick $.Values.metrics.serviceMonitor "interval" "relabelings" "metricRelabelings" | toYaml | nindent 6 }}
    {{- end }}
{{- end }}
{{- end }}

{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kpssh.metadata" (dict "root" $ "name" (printf "%s-dashboard" $name) "labels" .labels "annotations" .annotations) }}
data:
  kpssh.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
