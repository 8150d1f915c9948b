{{- range include "kpssh.deployments" . | fromJsonArray }}
{{- if and (has "power" .runs) .config.webhook.service.enabled }}
{{- $service := .config.webhook.service }}
{{- $name := list (include "kpssh.name" $) .segment "webhook" | compact | join "-" }}
---
apiVersion: v1
kind: Service
{{ include "kpssh.metadata" (dict "root" $ "name" $name "labels" .selector "annotations" $service.annotations) }}
spec:
  type: {{ $service.type }}
  selector:
    {{- toYaml .selector | nindent 4 }}
  ports:
    - {name: webhook, port: {{ $service.port }}, targetPort: webhook}
{{- end }}
{{- end }}
