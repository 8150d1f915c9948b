{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $name := include "kpssh.name" $ }}
{{- $ssh := deepCopy .hosts }}
{{- range append (values $.Values.fleet.hosts) $.Values.fleet.hostDefaults }}
{{- range list .port (dig "jump" "port" 0 .) | compact }}
{{- $_ := set $ssh "ports" (append $ssh.ports (dict "port" .) | uniq) }}
{{- end }}
{{- end }}
{{- $ports := list }}
{{- range $ssh.ports }}{{ $ports = append $ports (toJson .) }}{{ end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "kpssh.metadata" (dict "root" $ "name" $name) }}
spec:
  podSelector:
    matchLabels:
      {{- include "kpssh.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson .metrics.from }}
      ports:
        {{- range include "kpssh.metricsPorts" $ | fromJsonArray }}
        - port: {{ . }}
        {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - {{ toJson .apiServer }}
    - to: {{ toJson $ssh.to }}
      {{- /* An empty list allows every port, and must stay empty. */}}
      ports: [{{ if .hosts.ports }}{{ sortAlpha $ports | join ", " }}{{ end }}]
    {{- range .extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- range $process := include "kpssh.processes" $ | fromJsonArray }}
{{- if has $process (list "power" "run") }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "kpssh.metadata" (dict "root" $ "name" (printf "%s-%s" $name $process)) }}
spec:
  podSelector:
    matchLabels:
      {{- include "kpssh.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $process }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson $.Values.networkPolicy.webhook.from }}
      ports: [{port: webhook}]
  egress:
    - {{ toJson $.Values.networkPolicy.devices }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
