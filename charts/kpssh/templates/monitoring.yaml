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
    - {name: metrics, port: {{ .Values.ports.metrics }}, targetPort: metrics}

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
    - port: metrics
      {{- pick . "interval" "relabelings" "metricRelabelings" | toYaml | nindent 6 }}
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
