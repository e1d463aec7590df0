{{- $server := dict "drain_timeout" (printf "%ds" (int .Values.shutdown.drainSeconds)) }}
{{- if dig "server" "drain_timeout" "" .Values.config }}
  {{- fail "set shutdown.drainSeconds instead of config.server.drain_timeout, so that the pod's grace period follows it" }}
{{- end }}
{{- if .Values.zoneLabel }}
  {{- if dig "server" "zone" "" .Values.config }}
    {{- fail "set either zoneLabel or config.server.zone" }}
  {{- end }}
  {{- $_ := set $server "zone" "${ZONE:-unknown}" }}
{{- end }}
{{- if and .Values.proxyProtocol (not (dig "server" "trusted_proxies" list .Values.config)) }}
  {{- fail "proxyProtocol needs the load balancer's addresses in config.server.trusted_proxies" }}
{{- end }}
{{- $host := eq (first .Values.ipFamilies) "IPv4" | ternary "0.0.0.0" "[::]" }}
{{- $metrics := dict "address" (printf "%s:%d" $host (int .Values.metrics.port)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "evenkeel.metadata" . | nindent 2 }}
data:
  evenkeel.yaml: |
    {{- merge (dict "version" 1 "server" $server "metrics" $metrics) .Values.config | toYaml | nindent 4 }}
