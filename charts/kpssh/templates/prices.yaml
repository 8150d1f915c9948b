{{- with .Values.savings }}
{{- if or .currency (not (kindIs "invalid" .pricePerKWh)) }}
apiVersion: v1
kind: ConfigMap
{{ include "kpssh.metadata" (dict "root" $ "name" "kpssh-prices") }}
data:
  {{- range $key, $value := . }}
  {{- if not (kindIs "invalid" $value) }}
  {{ $key }}: {{ toString $value | quote }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
