{{/* The ports that take traffic, each once, as a JSON array. */}}
{{- define "evenkeel.ports" -}}
{{- $ports := list }}
{{- range .Values.gateway.listeners }}
  {{- $ports = append $ports (int .port) }}
{{- end }}
{{- range .Values.service.extraPorts }}
  {{- $ports = append $ports (int .) }}
{{- end }}
{{- if has (int .Values.metrics.port) $ports }}
  {{- fail (printf "port %d is both a listener's port and metrics.port" (int .Values.metrics.port)) }}
{{- end }}
{{- $ports | uniq | toJson }}
{{- end }}
